#!/bin/bash
cat >/app/answer.md <<'ANSWER'
Vacant seats do not count, so 12 directors are in office. Three quarters of 12 is 9.
ANSWER
