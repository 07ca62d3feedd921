# The audit's end-to-end tests need real servers and the real Ansible; the test of
# urls against another URL parser needs node, those of the report a browser, and
# those of the manual pages groff.
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
	dnsmasq-base openssh-server openssh-client iproute2 iputils-ping ansible-core nodejs chromium groff-base
export PATH="$PATH:/usr/sbin:/sbin"
