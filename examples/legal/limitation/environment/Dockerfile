FROM python:3.13-slim

# Installed now, so that the verifier needs no network when it runs.
RUN python3 -m pip install --no-cache-dir harbor-rewardkit==0.2.3
WORKDIR /app
