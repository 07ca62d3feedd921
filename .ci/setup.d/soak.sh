# git, through which scripts/check-install fetches the library, and the setsid,
# prlimit and mount of the soak and the tests of hard environments.
apt-get install -y -qq --no-install-recommends git util-linux mount
