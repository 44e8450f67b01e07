# Puts a command in a terminal. The guest can open a waiting shell's pipes through /proc, but not a terminal's
# master, so this process stays behind and copies between the two. Lines of "COLUMNS ROWS" on $orders resize it.
use strict;
use Fcntl qw(F_SETFL O_NOCTTY O_NONBLOCK O_RDWR);
use POSIX qw(EAGAIN EINTR TCSANOW WNOHANG);

my ($TIOCSCTTY, $TIOCSWINSZ, $TIOCGPTN, $TIOCSPTLCK, $IUTF8) = (0x540E, 0x5414, 0x80045430, 0x40045431, 0x4000);

sub resize {
  my ($master, $columns, $rows) = @_;
  ioctl $master, $TIOCSWINSZ, my $size = pack 'S4', $rows, $columns, 0, 0;
}

# Returns in the command's process, with the terminal as its three streams.
sub enter_terminal {
  my ($orders, $size) = @_;
  sysopen my $master, '/dev/ptmx', O_RDWR | O_NOCTTY | O_NONBLOCK or give_up('cannot open a terminal');
  my $number = pack 'i', 0;
  ioctl $master, $_, $number for $TIOCSPTLCK, $TIOCGPTN;
  sysopen my $slave, '/dev/pts/' . unpack('i', $number), O_RDWR | O_NOCTTY or give_up('cannot open a terminal');
  resize $master, split ' ', $size;
  my $modes = POSIX::Termios->new;
  $modes->getattr(fileno $slave);
  $modes->setiflag($modes->getiflag | $IUTF8);
  $modes->setattr(fileno $slave, TCSANOW);

  my $pid = fork // give_up('cannot fork');
  if ($pid == 0) {
    POSIX::setsid;
    ioctl $slave, $TIOCSCTTY, 0;
    POSIX::dup2 fileno $slave, $_ for 0 .. 2;
    return;
  }
  close $slave;
  end_like(relay($pid, $master, $orders));
}

sub relay {
  my ($pid, $master, $orders) = @_;
  $0 = 'casulo-terminal';
  # A signal for the command reaches its whole cgroup.
  $SIG{$_} = 'IGNORE' for qw(HUP INT QUIT TERM USR1 USR2 ALRM PIPE);
  fcntl STDOUT, F_SETFL, O_NONBLOCK;
  my ($input, $output, $order, $status) = ('', '', '');
  my %open = map { $_ => 1 } my ($in, $tty, $resizes) = (0, fileno $master, fileno $orders);
  my $last_reads = 64;
  while ($output ne '' || !defined $status || $open{$tty}) {
    $status = $? if !defined $status && waitpid($pid, WNOHANG) > 0;
    my ($readable, $writable) = ('', '');
    vec($readable, $in, 1) = $open{$in} && $input eq '';
    vec($readable, $tty, 1) = $open{$tty} && $output eq '';
    vec($readable, $resizes, 1) = $open{$resizes};
    vec($writable, $tty, 1) = $open{$tty} && $input ne '';
    vec($writable, 1, 1) = $output ne '';
    # A child that outlives the command may keep the terminal open, so only what is already there is passed on.
    my $draining = defined $status && $output eq '';
    my $ready = select $readable, $writable, undef, $draining || !$open{$tty} ? 0.02 : 1;
    $open{$tty} = 0 if $draining && ($ready == 0 || --$last_reads == 0);
    next if $ready <= 0;

    ($open{$in}, $input) = (0, "\cD") if vec($readable, $in, 1) && !sysread STDIN, $input, 4096;
    $open{$tty} = $! == EAGAIN || $! == EINTR ? 1 : 0 if vec($readable, $tty, 1) && !sysread $master, $output, 65536;
    $open{$resizes} = 0 if vec($readable, $resizes, 1) && !sysread $orders, $order, 4096, length $order;
    resize $master, $1, $2 while $order =~ s/^(\d+) (\d+)\n//;
    substr $input, 0, syswrite($master, $input) // 0, '' if vec $writable, $tty, 1;
    substr $output, 0, syswrite(STDOUT, $output) // ($! == EAGAIN ? 0 : length $output), '' if vec $writable, 1, 1;
  }
  return $status;
}

sub end_like {
  my ($status) = @_;
  if (my $signal = $status & 127) {
    POSIX::sigaction $signal, POSIX::SigAction->new('DEFAULT');
    kill $signal, $$;
  }
  POSIX::_exit $status >> 8;
}

1;
