# Reads and sets extended attributes for the guest, since Node has no call for them.
#
# Each line of standard input gets one line of standard output. Paths, names and values are in hex.
#   get PATH                  0 NAME VALUE...   those of the "user." namespace
#   set PATH NAME VALUE...    0, or the number of the error
use strict;
use Config;

# More than ext4 keeps for one file.
my $MOST_BYTES = 5 * 1024;
my %SYSCALLS = (
  x86_64 => { set => 188, get => 191, list => 194 },
  aarch64 => { set => 5, get => 8, list => 11 },
);
my %syscall = %{ $SYSCALLS{ $Config{archname} =~ s/-.*//r } };
my $buffer = "\0" x 65536;
$0 = 'casulo-attributes';
$| = 1;

# A file that has gone, or whose file system has no attributes, has none.
sub get {
  my ($path) = @_;
  my $length = syscall $syscall{list}, $path, $buffer, length $buffer;
  my @names = $length > 0 ? grep /^user\./, split /\0/, substr $buffer, 0, $length : ();
  my ($room, @found) = $MOST_BYTES;
  for my $name (@names) {
    $length = syscall $syscall{get}, $path, $name, $buffer, length $buffer;
    next if $length < 0 or $length + length $name > $room;
    $room -= $length + length $name;
    push @found, $name, substr $buffer, 0, $length;
  }
  0, map { unpack 'H*', $_ } @found;
}

sub set {
  my ($path, @pairs) = @_;
  while (my ($name, $value) = splice @pairs, 0, 2) {
    return 0 + $! if syscall($syscall{set}, $path, $name, $value, length $value, 0) < 0;
  }
  0;
}

while (my $line = <STDIN>) {
  chomp $line;
  my ($verb, @words) = split / /, $line, -1;
  my @arguments = map { pack 'H*', $_ } @words;
  print join(' ', $verb eq 'set' ? set(@arguments) : get(@arguments)), "\n";
}
