# ps, through which tests look at processes, and a C compiler for the race
# detector and the test of a crash in C code.
apt-get install -y -qq --no-install-recommends procps gcc libc6-dev
