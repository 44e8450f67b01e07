# Forks the guest's waiting shells, and reports how each ends. Node cannot do this well: forking it stalls the guest
# for milliseconds, and it gives children sockets for pipes, on which `> /dev/stderr` fails. Every Debian has Perl.
#
# Arguments: uid, gid, further groups. Each byte on standard input asks for a shell. Standard output has the lines
#   shell PID ORDER STDIN STDOUT STDERR   its pipes' descriptors, for the guest to open through /proc
#   failed ERROR
#   exit PID STATUS
use strict;
use Fcntl qw(F_SETFL F_SETOWN O_ASYNC O_NONBLOCK);
use POSIX qw(SIG_BLOCK SIG_SETMASK SIGCHLD SIGPOLL WNOHANG);

# Linux takes at most 128 KiB in one argument.
my $ARGUMENT_BYTES = 120 * 1024;
my ($uid, $gid, @groups) = @ARGV;
require $0 =~ s/shells\.pl$/terminal.pl/r;
my $no_signals = POSIX::SigSet->new;
$0 = 'casulo-shells';

sub tell_guest { syswrite STDOUT, "@_\n" }

sub become_command {
  my ($order, $in, $out, $err) = map { [] } 1 .. 4;
  pipe $_->[0], $_->[1] or tell_guest('failed', $!), exit for $order, $in, $out, $err;
  # Opening /dev/stderr checks the pipe's owner.
  chown $uid, $gid, $in->[0], $out->[0], $err->[0];
  POSIX::setsid;
  POSIX::sigprocmask SIG_SETMASK, $no_signals;
  tell_guest 'shell', $$, map { fileno $_ } $order->[1], $in->[1], $out->[0], $err->[0];

  # Its length in eight digits, then fields that each end in NUL.
  sysread $order->[0], my $length, 8;
  my $fields = '';
  sysread $order->[0], $fields, $length - length $fields, length $fields or exit while length $fields < $length;
  my ($command, $definitions, $cwd, $has_input, $terminal, $as_root, @env) = split /\0/, $fields;
  open $in->[0], '<', '/dev/null' unless $has_input;
  POSIX::dup2 fileno $in->[0], 0;
  POSIX::dup2 fileno $out->[1], 1;
  POSIX::dup2 fileno $err->[1], 2;
  # The kernel then kills any command before the guest. Chromium gives its pages this score, so among all of
  # those the largest goes first.
  if (open my $score, '>', '/proc/self/oom_score_adj') { syswrite $score, 300 }
  # The node agent has put the guest ahead of all commands.
  setpriority 0, 0, 0;
  ($uid, $gid, @groups) = (0, 0) if $as_root;
  $) = "$gid $gid @groups";
  POSIX::setgid $gid and POSIX::setuid $uid or give_up('cannot become the user');
  chdir $cwd or give_up("cannot enter $cwd");
  %ENV = (%ENV, map { split /=/, $_, 2 } @env);
  if ($terminal) {
    close $_ for $order->[1], @$in, @$out, @$err;
    enter_terminal($order->[0], $terminal);
  }
  if (length $command > $ARGUMENT_BYTES) {
    feed(200, $command);
    $command = 'eval "exec 200<&-; $(</dev/fd/200)"';
  }
  if ($definitions ne '') {
    feed(201, $definitions);
    $command = ". /dev/fd/201 2>/dev/null; exec 201<&-; $command";
  }
  exec {'/bin/bash'} 'bash', '-c', '--', $command or give_up('cannot run bash');
}

# Makes the text readable at a descriptor, with no need of a disk. Its writer is no child of the command's.
sub feed {
  my ($descriptor, $text) = @_;
  pipe my $reader, my $writer or give_up('cannot make a pipe');
  my $pid = fork // give_up('cannot fork');
  if ($pid == 0) {
    POSIX::_exit 0 if fork // POSIX::_exit 1;
    close $reader;
    print $writer $text;
    close $writer;
    POSIX::_exit 0;
  }
  waitpid $pid, 0;
  give_up('cannot fork') if $?;
  POSIX::dup2 fileno $reader, $descriptor;
}

sub give_up {
  syswrite STDERR, "casulo: @_: $!\n";
  POSIX::_exit 126;
}

# Both kinds of news come as signals, which are let in only while it sleeps, so none is missed.
$SIG{CHLD} = $SIG{POLL} = sub { };
POSIX::sigprocmask SIG_BLOCK, POSIX::SigSet->new(SIGCHLD, SIGPOLL);
fcntl STDIN, F_SETOWN, 0 + $$;
fcntl STDIN, F_SETFL, O_ASYNC | O_NONBLOCK;
for (;; POSIX::sigsuspend $no_signals) {
  while ((my $pid = waitpid -1, WNOHANG) > 0) { tell_guest 'exit', $pid, $? }
  while (defined(my $count = sysread STDIN, my $request, 1)) {
    exit if $count == 0;
    my $pid = fork // tell_guest 'failed', $!;
    become_command if $pid == 0;
  }
}
