#!/bin/bash
cat >/app/answer.md <<'ANSWER'
Five years from 2021 is 2026, and the suspension adds two. The claim lapses in 2028.
ANSWER
