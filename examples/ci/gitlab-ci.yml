# Plans on a merge request, and applies on a merge. Keep it as .gitlab-ci.yml.
#
# Variables: TRUEUP_RELEASE_URL  the URL under which the files of one trueup release are
#            TRUEUP_ADDR         the cluster
#            TRUEUP_CACERT       of type File: its authority, unless the image trusts it already
#            TRUEUP_PLAN_TOKEN   masked: a token that may only plan
#            TRUEUP_APPLY_TOKEN  masked and protected
#            GITLAB_TOKEN        masked: a token with the `api` scope and the Reporter role, which is
#                                enough to comment. On gitlab.com, a project access token needs
#                                Premium; a personal access token works on every tier
.trueup:
  image: buildpack-deps:bookworm-curl
  variables:
    # With the history, trueup can refuse a commit that is older than the one applied.
    GIT_DEPTH: "0"
  before_script:
    - cd "$(mktemp -d)"
    - curl -fsSL -O "$TRUEUP_RELEASE_URL/trueup-linux-x86_64" -O "$TRUEUP_RELEASE_URL/SHA256SUMS"
    - sha256sum --check --ignore-missing SHA256SUMS
    - install trueup-linux-x86_64 trueup && export PATH="$PWD:$PATH"
    - cd "$CI_PROJECT_DIR"

plan:
  extends: .trueup
  interruptible: true
  rules:
    - if: $CI_MERGE_REQUEST_IID && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  script:
    - TRUEUP_TOKEN="$TRUEUP_PLAN_TOKEN" trueup plan --comment

# A fork's pipeline has none of this project's variables, so its plan is in the log. The fork needs
# a TRUEUP_RELEASE_URL of its own, unless you write that into this file.
plan a fork:
  extends: .trueup
  rules:
    - if: $CI_MERGE_REQUEST_IID && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID
  script:
    - trueup plan --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA"

apply:
  extends: .trueup
  stage: deploy
  environment: production
  resource_group: production
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - TRUEUP_TOKEN="$TRUEUP_APPLY_TOKEN" trueup apply
