use strict;
use warnings;

sub same { return $_[0] }

sub act {
    my ($what) = @_;
    if ( $what eq 'print' ) {
        print "out\n";
        print STDERR "err\n";
    }
    die 'no good' if $what eq 'raise';
    kill 'SEGV', $$ if $what eq 'segfault';
    if ( $what eq 'hang' ) {
        print "hanging\n";
        sleep 1000;
    }
    my %odd = ( nothing => undef, text => 'seven', infinity => 9**9**9 );
    return exists $odd{$what} ? $odd{$what} : 0 + $$;
}
