# The audit's end-to-end test needs real servers, and must not be skipped here.
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
	dnsmasq-base openssh-server openssh-client iproute2 iputils-ping
export PATH="$PATH:/usr/sbin:/sbin" BOSSWORKER_REQUIRE_FLEET=1
