import rewardkit as rk

rk.file_contains("answer.md", "9")
