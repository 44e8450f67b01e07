# Keeps the sockets of one computer's proxy, and starts the proxy whenever one of them is used. The proxy ends when it
# has had nothing to do for a while, so a computer that makes no lookups costs only this small process. It is in Perl
# because Node can neither enter a network namespace nor make a transparent socket.
#
# Arguments: the proxy's folder, the container's first process, the Docker engine's socket, the range and the address
# of the proxy, and its command. Descriptor 3 is the container's network namespace.
# It prints the three ports, or why it has none. It ends with the container, and then removes the folder.
use strict;
use Config;

my ($folder, $container, $engine, $range, $address, @proxy) = @ARGV;
my ($AF_UNIX, $AF_INET, $AF_NETLINK, $STREAM, $DATAGRAM, $RAW, $CLONE_NEWNET) = (1, 2, 16, 1, 2, 3, 0x40000000);
my ($SETNS, $PIDFD_OPEN) = ({ x86_64 => 308, aarch64 => 268 }->{ $Config{archname} =~ s/-.*//r }, 434);
my $BACKLOG = 1024;
my $CRASH_PAUSE_SECONDS = 0.5;

sub packed { pack 'C4', split /\./, $_[0] }

sub enter { syscall($SETNS, fileno $_[0], $CLONE_NEWNET) == 0 or die "cannot enter a network namespace: $!\n" }

# Readable once the process has ended.
sub watch {
  my $descriptor = syscall $PIDFD_OPEN, 0 + $_[0], 0;
  open my $handle, '<&=', $descriptor or die "it has stopped\n";
  return $handle;
}

# The engine may have a network namespace of its own, in which its resolvers are.
sub engine_namespace {
  my ($SOL_SOCKET, $SO_PEERCRED) = (1, 17);
  socket my $link, $AF_UNIX, $STREAM, 0;
  my $pid = connect($link, pack 'S Z108', $AF_UNIX, $engine) && unpack 'l', getsockopt $link, $SOL_SOCKET, $SO_PEERCRED;
  open my $namespace, '<', '/proc/' . ($pid || 'self') . '/ns/net' or die "the Docker engine has stopped\n";
  return $namespace;
}

# As `ip route replace local RANGE dev lo` does. Unlike an address, a route is in no list of the computer's addresses.
sub route_locally {
  my ($base, $bits) = split m{/}, $range;
  my ($NEW_ROUTE, $CREATE_OR_REPLACE, $LOCAL_TABLE, $BOOT, $HOST_SCOPE, $LOCAL, $LOOPBACK) = (24, 0x505, 255, 3, 254, 2, 1);
  my $route = pack 'C8 L (S S a4)2', $AF_INET, $bits, 0, 0, $LOCAL_TABLE, $BOOT, $HOST_SCOPE, $LOCAL, 0,
    8, 1, packed($base), 8, 4, pack 'L', $LOOPBACK;
  socket my $kernel, $AF_NETLINK, $RAW, 0 or die "cannot set a route: $!\n";
  syswrite $kernel, pack('L S S L L', 16 + length $route, $NEW_ROUTE, $CREATE_OR_REPLACE, 1, 0) . $route;
  sysread $kernel, my $answer, 1024 or die "cannot set a route: $!\n";
  $! = -unpack 'x16 l', $answer;
  die "cannot set a route: $!\n" if $!;
}

# A transparent one accepts what the firewall hands it, and each connection keeps the address and port that it was for.
sub open_socket {
  my ($type, $transparent) = @_;
  my ($SOL_IP, $IP_TRANSPARENT) = (0, 19);
  socket my $socket, $AF_INET, $type, 0 or die "cannot make a socket: $!\n";
  setsockopt $socket, $SOL_IP, $IP_TRANSPARENT, 1 or die "cannot make a transparent socket: $!\n" if $transparent;
  bind $socket, pack 'S n a4 x8', $AF_INET, 0, packed $address or die "cannot bind a socket: $!\n";
  listen $socket, $BACKLOG or die "cannot listen: $!\n" if $type == $STREAM;
  return $socket;
}

# Waits until one is readable, and says whether the first is.
sub first_is_ready {
  my $wanted = '';
  vec($wanted, fileno $_, 1) = 1 for @_;
  my $ready;
  1 until select($ready = $wanted, undef, undef, undef) > 0;
  return vec $ready, fileno $_[0], 1;
}

my ($ended, $memory, @sockets);
eval {
  open my $inside, '<&=', 3 or die "there is no network namespace\n";
  $ended = watch $container;
  # Checked after the watch has begun, since the number may have gone to another process.
  die "it has stopped\n" unless (stat "/proc/$container/ns/net")[1] == (stat $inside)[1];
  my $outside = engine_namespace;
  # The proxy inherits these. It keeps in `addresses` what it must still know the next time that it runs.
  local $^F = 1024;
  open $memory, '+>>', "$folder/addresses" or die "cannot write to $folder: $!\n";
  enter $inside;
  route_locally;
  @sockets = (open_socket($DATAGRAM), open_socket($STREAM), open_socket($STREAM, 1));
  enter $outside;
  1;
} or print($@), exit 1;
print join ' ', map { unpack 'x2 n', getsockname $_ } @sockets;
open STDOUT, '>', '/dev/null';

until (first_is_ready $ended, @sockets) {
  # The proxy's input closes if this process is killed, which ends the proxy too.
  pipe my $input, my $alive or die "cannot make a pipe: $!\n";
  my $pid = fork // die "cannot fork: $!\n";
  if ($pid == 0) {
    open STDIN, '<&', $input;
    # It fails if an upgrade has moved Node. The node agent then starts another listener.
    exec @proxy, $folder, map { fileno $_ } @sockets, $memory or kill TERM => getppid;
    die "cannot run $proxy[0]: $!\n";
  }
  kill KILL => $pid if first_is_ready $ended, watch $pid;
  waitpid $pid, 0;
  select undef, undef, undef, $CRASH_PAUSE_SECONDS if $? and $? != 9;
}

opendir my $listing, $folder or exit;
unlink map { "$folder/$_" } readdir $listing;
rmdir $folder;
