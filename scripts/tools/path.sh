# Sourced from the repository's root. Builds the tools whose versions are pinned
# beside this file, and puts them first on PATH.
GOBIN="$PWD/.cache/bin" go install -C scripts/tools tool
PATH="$PWD/.cache/bin:$PATH"
