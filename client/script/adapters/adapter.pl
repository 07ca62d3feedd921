# Serves one function of a Perl file to bossworker: adapter FILE FUNCTION.
#
# Requests come on descriptor 3 and replies go to 4, as frames: a kind, a size in
# four bytes, and the data. Modules are loaded only once they are needed, since
# every crash costs a new start.
package Bossworker::Adapter;    ## no critic (RequireFilenameMatchesPackage)

use strict;
use warnings;

my $HEADER = 5;
my $json;

# Perl marks both close-on-exec, as it does any descriptor above 2.
## no critic (RequireBriefOpen)
open my $requests, '<&=:raw', 3 or die "descriptor 3: $!\n";
open my $replies,  '>&=:raw', 4 or die "descriptor 4: $!\n";
## use critic

sub send_frame {
    my ( $kind, $data ) = @_;
    my $frame = pack 'a N/a*', $kind, $data;
    my $sent  = syswrite( $replies, $frame ) // 0;
    while ( $sent < length $frame ) {
        my $count = syswrite $replies, $frame, length($frame) - $sent, $sent;
        exit 1 if !defined $count && !$!{EINTR};
        $sent += $count // 0;
    }
    return;
}

sub as_bytes {
    my ($text) = @_;
    utf8::encode($text) if utf8::is_utf8($text);
    return $text;
}

sub raised {
    my ( $error, $trace ) = @_;
    my $text = as_bytes("$error");
    my ($message) = $text =~ /\A\s*([^\n\0]*)/x;
    $text .= "\n" if $text !~ /\n\z/x;
    return ( 'e', "$message\0$text" . as_bytes($trace) );
}

sub load {
    my ( $file, $name ) = @_;
    my $path = $file =~ m{\A/}x ? $file : "./$file";
    open my $source, '<', $path or die "cannot read $file: $!\n";
    my @packages = map { /\A\s*package\s+([\w:]+)/x } <$source>;
    close $source;
    {
        # FindBin and its like go by $0. The file need not end in a true value.
        package main;    ## no critic (ProhibitMultiplePackages)
        $0 = $path;      ## no critic (RequireLocalizedPunctuationVars)
        do $path;
        die $@ if $@;    ## no critic (RequireCarping)
    }
    for my $full ( $name =~ /::/x ? $name : map { "${_}::$name" } 'main', @packages ) {
        return \&{$full} if defined &{$full};
    }
    die "the file has no function $name\n";
}

sub json {
    require JSON::PP;
    return $json //= JSON::PP->new->utf8->canonical->allow_nonref->convert_blessed;
}

# Copies a value with its strings of UTF-8 bytes decoded, or JSON would encode them twice.
sub decoded {
    my ($value) = @_;
    return [ map { decoded($_) } @{$value} ]                  if ref $value eq 'ARRAY';
    return { map { decoded($_) } %{$value} }                  if ref $value eq 'HASH';
    return $value if ref $value || !defined $value || utf8::is_utf8($value);
    my $text = $value;
    return $value if $text !~ /[\x80-\xff]/x;
    utf8::decode($text);
    return $text;
}

# Perl 5.36 has this built in, and several times faster.
my $is_number = builtin->can('created_as_number') // sub {
    my ($value) = @_;
    require B;
    my $flags = B::svref_2object( \$value )->FLAGS;
    return !( $flags & B::SVf_POK() ) && $flags & ( B::SVf_IOK() | B::SVf_NOK() );
};

sub reply {
    my ($result) = @_;
    return ( 'j', 'null' ) if !defined $result;
    if ( !ref $result ) {
        return ( $result * 0 == 0 ? 'j' : 't', "$result" ) if $is_number->($result);    # Inf and NaN are text
        utf8::encode($result) if utf8::is_utf8($result);
        return ( 't', $result );
    }
    my $encoded = json()->encode($result);
    $encoded = json()->encode( decoded($result) ) if $encoded =~ /[\x80-\xff]/x;
    die "the result holds Inf or NaN, which JSON cannot\n"
      if $encoded =~ /Inf|NaN/x && !eval { json()->decode($encoded); 1 };
    return ( 'j', $encoded );
}

# The calls between the function that was served and the place where it died.
sub stack {
    my ( $trace, $depth ) = ( q{}, 2 );
    while ( my ( $package, $file, $line, $name ) = caller $depth++ ) {
        last if $package eq __PACKAGE__;
        $trace .= "\t$name called at $file line $line\n";
    }
    return $trace;
}

sub serve {
    my ($function) = @_;
    my ( $pid, $trace ) = ( $$, q{} );
    local $SIG{__DIE__} = $SIG{__DIE__} // sub { $trace = stack(); return };
    while ( ( read( $requests, my $header, $HEADER ) // 0 ) == $HEADER ) {
        my ( $kind, $size ) = unpack 'a N', $header;
        read( $requests, my $data, $size );
        my @reply = eval { reply( scalar $function->( $kind eq 'j' ? json()->decode($data) : $data ) ) };
        @reply = raised( $@, $trace ) if !@reply;
        exit 0 if $$ != $pid;    # only the process that got the request may answer it
        send_frame(@reply);
    }
    return;
}

for my $handle ( \*STDERR, \*STDOUT ) {
    select $handle;    ## no critic (ProhibitOneArgSelect)
    $| = 1;            ## no critic (RequireLocalizedPunctuationVars)
}
my $function = eval { load( splice @ARGV ) };
if ($function) {
    send_frame( 'r', q{} );
    serve($function);
}
else {
    send_frame( raised( $@, q{} ) );
}
1;
