#!/bin/bash
cat >/app/answer.md <<'ANSWER'
28 of the 45 days remain in March after the 3rd, which leaves 17. The lease ends on 17 April.
ANSWER
