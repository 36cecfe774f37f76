"""rewardkit's built-in criteria. A function's docstring is the template of its description.

What the agent got wrong, such as a missing or damaged file, is a miss. What the rubric got wrong raises."""
