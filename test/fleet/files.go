package fleet

const makeKeys = `
mkdir .ssh etc hosts logins
mkfifo dnsmasq.log sshd.log
ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
ssh-keygen -q -t ed25519 -N '' -f ` + DeployKey + `
ssh-keygen -q -t ed25519 -N '' -f authority
`

// enterMachine hides whatever of the real machine could answer a look-up or
// change a login. The rules drop the echo replies of the NoPing addresses.
const enterMachine = `
mount -t tmpfs fleet /run
mkdir /run/sshd
target=$(readlink -m /etc/resolv.conf)
case $target in /run/*) mkdir -p "${target%/*}"; touch "$target" ;; esac
for file in etc/*; do mount --bind "$file" "/$file"; done
mount -t tmpfs fleet /etc/ssh
ip link set lo up
ip address add 127.0.0.2/8 dev lo # or getent would think that there is no IPv4
ip address add ` + MailAddress + ` dev lo nodad
ip rule add pref 2 lookup local
ip rule del pref 0
ip rule add pref 1 from ` + NoPing + ` to 127.0.0.1 ipproto icmp blackhole
`

const stockHosts = `127.0.0.1	localhost
# The following lines are desirable for IPv6 capable hosts
::1	localhost ip6-localhost ip6-loopback
ff02::1	ip6-allnodes
ff02::2	ip6-allrouters
`

// fixedFiles are the same for every fleet, except that DIR stands for its directory.
var fixedFiles = map[string]string{
	"etc/hosts":         stockHosts + "127.0.1.1 auditor." + Domain + "\n",
	"etc/resolv.conf":   "nameserver 127.0.0.1\nsearch " + Domain + "\n",
	"etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	"etc/passwd":        "root:*:0:0::DIR:/bin/sh\n" + DeployUser + ":*:0:0::DIR:/bin/sh\nsshd:*:100:65534::/run/sshd:/bin/false\nnobody:*:65534:65534::/:/bin/false\n",

	"dnsmasq.conf": `no-resolv
no-hosts
addn-hosts=DIR/zone
local=/#/
listen-address=127.0.0.1
bind-interfaces
log-queries
log-facility=-
`,

	// The cheap key exchange leaves more of a benchmark's time to the tools that it compares.
	"sshd_config": `Port 22
Port 2222
ListenAddress 0.0.0.0
ListenAddress ::
HostKey DIR/host_key
HostCertificate DIR/host_key-cert.pub
KexAlgorithms curve25519-sha256
AuthorizedKeysFile DIR/.ssh/id_ed25519.pub
AllowUsers root ` + DeployUser + `
AuthenticationMethods publickey
StrictModes no
PidFile none
MaxStartups 1000
LogLevel VERBOSE
SetEnv FLEET_LOG=DIR/sshd.log
ForceCommand exec unshare --uts --mount sh DIR/enter
Match User ` + DeployUser + `
AuthorizedKeysFile DIR/` + DeployKey + `.pub
`,

	"enter": `set -- $SSH_CONNECTION
mount --bind "DIR/hosts/$3" /etc/hosts
. "DIR/logins/$3"
eval "$SSH_ORIGINAL_COMMAND"
`,
}
