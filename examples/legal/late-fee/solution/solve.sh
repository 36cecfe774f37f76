#!/bin/bash
cat >/app/answer.md <<'ANSWER'
Only the four full months count. 4 x 1.5% of $2,400 is $144.
ANSWER
