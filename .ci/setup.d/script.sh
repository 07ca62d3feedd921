# The programs that the tests of map, client/script and shell lines run, and the
# linters and type checkers of the adapters.
apt-get install -y -qq --no-install-recommends \
	python3 perl jq gawk zsh libparallel-forkmanager-perl flake8 mypy libperl-critic-perl
command -v npm >/dev/null || apt-get install -y -qq --no-install-recommends nodejs npm
npm install --prefix .cache/node --no-audit --no-fund --ignore-scripts \
	eslint@9.39.1 @eslint/js@9.39.1 typescript@5.9.3 @types/node@18.19.130
