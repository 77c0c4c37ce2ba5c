# Opens a pull request for each image that has a newer version. Keep it as
# .github/workflows/trueup-images.yml. For a private registry, add a step that runs `docker login`.
#
# Variables: those of trueup.yml
# Secrets:   TRUEUP_PLAN_TOKEN    as in trueup.yml, to see which versions have failed
#            TRUEUP_IMAGES_TOKEN  a GitHub token that may write contents and pull requests. Without it the
#                                 workflow's own token is used. The repository must then allow Actions to
#                                 create pull requests, and those start no workflow, so they get no preview
name: trueup images

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

env:
  TRUEUP_RELEASE_URL: ${{ vars.TRUEUP_RELEASE_URL }}
  TRUEUP_ADDR: ${{ vars.TRUEUP_ADDR }}
  TRUEUP_CA: ${{ vars.TRUEUP_CA }}

jobs:
  images:
    if: ${{ !github.event.repository.fork }}
    runs-on: ubuntu-latest
    concurrency: trueup-images
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          token: ${{ secrets.TRUEUP_IMAGES_TOKEN || github.token }}
      - name: Install trueup
        run: |
          mkdir "$RUNNER_TEMP/trueup" && cd "$RUNNER_TEMP/trueup"
          curl -fsSL -O "$TRUEUP_RELEASE_URL/trueup-linux-x86_64" -O "$TRUEUP_RELEASE_URL/SHA256SUMS"
          sha256sum --check --ignore-missing SHA256SUMS
          install trueup-linux-x86_64 trueup && pwd >> "$GITHUB_PATH"
          if [ -n "$TRUEUP_CA" ]; then echo "$TRUEUP_CA" > ca.pem && echo "TRUEUP_CACERT=$PWD/ca.pem" >> "$GITHUB_ENV"; fi
      - name: Propose updates
        env:
          TRUEUP_TOKEN: ${{ secrets.TRUEUP_PLAN_TOKEN }}
          GITHUB_TOKEN: ${{ secrets.TRUEUP_IMAGES_TOKEN || github.token }}
        run: trueup images --pull-request
