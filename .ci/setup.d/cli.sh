# The report's page is tested in a real browser, and here that test may not skip.
command -v chromium >/dev/null || apt-get install -y -qq --no-install-recommends chromium
export BOSSWORKER_TEST_BROWSER=1

# A job prints the full 2 GiB, which takes ten seconds and that much disk.
export BOSSWORKER_TEST_HUGE=1

# Examples in the manual use these.
apt-get install -y -qq --no-install-recommends curl make openssl bubblewrap
