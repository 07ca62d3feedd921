# The example of a worker in another language is tested, and must not be skipped here.
command -v npm >/dev/null || apt-get install -y -qq --no-install-recommends nodejs npm
npm install --prefix examples/node-worker --no-audit --no-fund --ignore-scripts
