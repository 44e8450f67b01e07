#!/usr/bin/perl
# Casulo's Docker runtime, version 3.
#
# It is runc, except that a new container gets a computer's disk for its root, and a user namespace. It is in Perl
# because Docker runs it for every step of a container's life, and because Node cannot make these system calls.
#
# Everything is mounted in a mount namespace that only the container inherits. So when the container ends, for
# whatever reason, the kernel unmounts the disk and frees its loop device, and nobody has to clean up.
#
# `runtime.pl hold DISK` mounts a disk in the same way for the node agent, until its standard input closes.
# `runtime.pl remove-loop NUMBER` removes a loop device that is free.

# Before the rest is compiled, which would slow every pause and wake.
BEGIN {
  exec 'runc', @ARGV or die "casulo: cannot run runc: $!\n" unless grep { /^(create|run|restore|hold|remove-loop)\z/ } @ARGV or $^C;
}
use strict;
use Config;

my $STARTS = '/run/casulo/starts';
my $STAGE = '/run/casulo/stage';
my $START_SECONDS = 120;
my $LOCK_SECONDS = 45;
# Neither systemd nor useradd gives out these ids. Each loop device has its own range, so no two computers share one.
my ($FIRST_ID, $IDS, $RANGES) = (0x70000000, 65536, 4094);
# ext4 needs these blocks to write out what it has already accepted.
my $RESERVED_BLOCKS = 4096;
# Each flush of a disk is two of its host's. With the last three, an fsync needs one flush rather than two, and is as safe.
# A file that was never synced may then hold zeros after a power cut, in place of being short.
my $EXT4_OPTIONS = 'discard,noinit_itable,errors=remount-ro,dioread_nolock,data=writeback,journal_async_commit';
my ($BALLAST_FILES, $BALLAST_BYTES) = (16, 16384);

my ($MS_NOSUID, $MS_NODEV, $MS_NOATIME, $MS_BIND, $MS_REC, $MS_SLAVE) = (2, 4, 1024, 4096, 1 << 14, 1 << 19);
my ($CLONE_NEWNS, $CLONE_NEWUSER, $AT_FDCWD, $LOCK_EX) = (0x20000, 0x10000000, -100, 2);
my %SYSCALLS = (
  x86_64 => { mount => 165, umount => 166, unshare => 272, statfs => 137 },
  aarch64 => { mount => 40, umount => 39, unshare => 97, statfs => 43 },
);
my %syscall = (open_tree => 428, move_mount => 429, mount_setattr => 442);

sub call {
  my ($name, @arguments) = @_;
  my $result = syscall $syscall{$name}, @arguments;
  die "$name failed: $!\n" if $result < 0;
  return $result;
}

sub mount {
  my ($source, $target, $type, $flags, $options) = @_;
  eval { call mount => $source, $target, $type, $flags, $options // '' } // die "cannot mount $target: $@";
}

sub read_file {
  open my $file, '<', $_[0] or die "cannot read $_[0]: $!\n";
  local $/;
  return scalar <$file>;
}

sub write_file {
  my ($path, $text) = @_;
  my $file;
  open($file, '>', $path) && print({$file} $text) && close $file or die "cannot write $path: $!\n";
}

sub loop_control {
  open my $control, '+<', '/dev/loop-control' or die "this host has no loop devices: $!\n";
  return $control;
}

# A pool turns its device's discards off. From Linux 6.9 that cannot be undone, and outlasts the pool.
sub lacks_discards {
  my $queue = "/sys/block/loop$_[0]/queue";
  return read_file("$queue/discard_max_bytes") == 0 && read_file("$queue/discard_max_hw_bytes") > 0;
}

# The kernel makes a new one when it is needed. It refuses while this one is attached, or udev has it open.
sub remove_loop {
  my ($number) = @_;
  my ($REMOVE, $EBUSY) = (0x4C81, 16);
  for (1 .. 20) {
    return if ioctl(loop_control(), $REMOVE, 0 + $number) or $! != $EBUSY;
    select undef, undef, undef, 0.01;
  }
}

# Returns the loop device's number. The device keeps the file's lock until it is freed, so no disk is mounted twice.
sub attach {
  my ($path) = @_;
  my ($GET_FREE, $CONFIGURE, $AUTOCLEAR, $DIRECT_IO) = (0x4C82, 0x4C0A, 4, 16);
  open my $disk, '+<', $path or die "cannot open the computer's disk: $!\n";
  local $SIG{ALRM} = sub { die "the computer's disk is still in use\n" };
  alarm $LOCK_SECONDS;
  flock $disk, $LOCK_EX or die "cannot lock the computer's disk: $!\n";
  alarm 0;
  my $control = loop_control;
  my $config = pack 'L L x52 L x176 x64', fileno $disk, 4096, $AUTOCLEAR | $DIRECT_IO;
  # Another start may take the same free device first.
  for (1 .. 1000) {
    my $number = 0 + (ioctl $control, $GET_FREE, 0 or die "no loop device is free: $!\n");
    die "this host already runs $RANGES computers\n" if $number >= $RANGES;
    open my $device, '+<', "/dev/loop$number" or next;
    next unless ioctl $device, $CONFIGURE, $config;
    return ($number, $device) unless lacks_discards($number);
    close $device;
    remove_loop($number);
  }
  die "cannot set up a loop device: $!\n";
}

sub own_folder {
  my ($path) = @_;
  mkdir $path, 0755;
  die "the computer's disk is damaged: $path is not a folder\n" unless lstat $path and -d _;
}

# Leaves the disk at $STAGE/disk, with room for a few files even if the computer has filled it.
sub mount_disk {
  my ($path) = @_;
  %syscall = (%syscall, %{ $SYSCALLS{ $Config{archname} =~ s/-.*//r } // die "this processor is not supported\n" });
  umask 022;
  my ($number, $device) = attach $path;
  call unshare => $CLONE_NEWNS;
  mount 'none', '/', '', $MS_REC | $MS_SLAVE;
  mount 'tmpfs', $STAGE, 'tmpfs', $MS_NOSUID | $MS_NODEV, 'size=64k,mode=711';
  mkdir "$STAGE/$_", 0711 for qw(disk lower mapped root files guest);
  mount "/dev/loop$number", "$STAGE/disk", 'ext4', $MS_NODEV | $MS_NOATIME, $EXT4_OPTIONS;
  own_folder "$STAGE/disk/$_" for qw(upper work ballast);

  call statfs => "$STAGE/disk", my $figures = "\0" x 120;
  my ($free_blocks, $free_files) = unpack 'x32 Q x8 Q', $figures;
  if ($free_blocks * 4096 < $BALLAST_FILES * $BALLAST_BYTES or $free_files < $BALLAST_FILES) {
    unlink map { "$STAGE/disk/ballast/$_" } 1 .. $BALLAST_FILES;
  }
  return $number;
}

# With no block or inode to spare, overlayfs would mount read-only, and the computer could not delete anything.
sub add_ballast {
  for my $path (grep { !lstat } map { "$STAGE/disk/ballast/$_" } 1 .. $BALLAST_FILES) {
    eval { write_file $path, "\0" x $BALLAST_BYTES } or last;
  }
}

# A user namespace that no process is in. Id 65536 on disk is the host's root, as whom overlayfs makes its own files.
sub id_mapping {
  my ($first) = @_;
  pipe my $entered, my $tell and pipe my $hold, my $release or die "pipe failed: $!\n";
  my $pid = fork // die "fork failed: $!\n";
  if ($pid == 0) {
    close $release;
    syswrite $tell, 0 + $! if syscall($syscall{unshare}, $CLONE_NEWUSER) < 0;
    close $tell;
    readline $hold;
    exit;
  }
  close $tell;
  if (defined(my $errno = readline $entered)) { die 'this host allows no user namespaces: ' . ($! = $errno) . "\n" }
  write_file "/proc/$pid/${_}_map", "0 $first $IDS\n$IDS 0 1\n" for qw(uid gid);
  open my $namespace, '<', "/proc/$pid/ns/user" or die "cannot open a user namespace: $!\n";
  close $release;
  waitpid $pid, 0;
  return $namespace;
}

sub mount_mapped {
  my ($namespace, $source, $target) = @_;
  my ($CLONE_CLOEXEC, $IDMAP, $EMPTY_PATH, $FROM_EMPTY_PATH) = (0x80001, 0x100000, 0x1000, 4);
  my $tree = eval { call open_tree => $AT_FDCWD, $source, $CLONE_CLOEXEC } // die "cannot open $source: $@";
  eval { call mount_setattr => $tree, '', $EMPTY_PATH, pack('Q4', $IDMAP, 0, 0, fileno $namespace), 32 }
    // die "the file system of $source cannot map ids: $@";
  call move_mount => $tree, '', $AT_FDCWD, $target, $FROM_EMPTY_PATH;
}

# Returns the host's id for the computer's root.
sub mount_root {
  my ($start) = @_;
  my $number = mount_disk $start->{disk};
  my $first = $FIRST_ID + $number * $IDS;
  my $namespace = id_mapping $first;
  mount_mapped $namespace, $start->{image}, "$STAGE/lower";
  mount_mapped $namespace, "$STAGE/disk", "$STAGE/mapped";
  my $metacopy = lstat "$STAGE/disk/metacopy" ? 'on' : 'off';
  # With access times, a turn that only reads would change the disk, and need a checkpoint.
  mount 'overlay', "$STAGE/root", 'overlay', $MS_NODEV | $MS_NOATIME,
    "lowerdir=$STAGE/lower,upperdir=$STAGE/mapped/upper,workdir=$STAGE/mapped/work,index=off,redirect_dir=on,metacopy=$metacopy";
  write_file "/sys/fs/ext4/loop$number/reserved_clusters", $RESERVED_BLOCKS;
  add_ballast;
  return $first;
}

# Each can be used once, and only soon after the node agent wrote it.
sub take_start {
  my ($id) = @_;
  my $path = "$STARTS/$id";
  my $refusal = "only Casulo's node agent starts a computer: begin a turn on it instead\n";
  die $refusal unless $id =~ /^[0-9a-f]{64}\z/;
  for ($STARTS, $path) {
    my ($mode, $owner) = (lstat)[2, 4];
    die $refusal unless defined $owner and $owner == 0 and not $mode & 022;
  }
  my ($text, $age) = (read_file($path), time - (lstat $path)[9]);
  die $refusal unless unlink $path and $age <= $START_SECONDS;
  return $text;
}

sub bind_of {
  my ($source, $destination, $access) = @_;
  return { type => 'bind', source => $source, destination => $destination, options => [qw(bind nosuid nodev), $access] };
}

# Programs tell by this id whether their machine has restarted. runc takes no such mount from the spec, so a hook makes
# it, inside the container's namespaces and before its root is entered. Where that fails, the host's id shows.
sub boot_id_hook {
  my ($random, $own) = ('/proc/sys/kernel/random', "$STAGE/files/boot_id");
  write_file $own, read_file "$random/uuid";
  return { path => '/bin/sh', args => ['sh', '-c', "/bin/mount -nc --bind $own $STAGE/root$random/boot_id || true"] };
}

sub prepare {
  my ($id, %option) = @_;
  require JSON::PP;
  my $json = JSON::PP->new->utf8;
  my $start = $json->decode(take_start $id);
  utf8::encode $_ for @$start{qw(disk image guest pidLink)};
  my $text = read_file "$option{'--bundle'}/config.json";
  # The seccomp profile is most of the file, and JSON::PP is slow, so it passes through as it is.
  my $seccomp = $text =~ s/"seccomp":(\{(?:[^{}"]++|"(?:[^"\\]++|\\.)*+"|(?1))*+\})/"seccomp":0/ && $1;
  my $spec = $json->decode($text);
  my $first = mount_root $start;

  # The computer's root can enter none of the host's private folders, so what it is given is staged too.
  mount $start->{guest}, "$STAGE/guest", '', $MS_BIND;
  mount 'tmpfs', "$STAGE/files", 'tmpfs', $MS_NOSUID | $MS_NODEV, 'size=256k,nr_inodes=32,mode=755';
  # The node agent writes through this mount. Its files are the host's root's, so the computer cannot.
  my @mounts = (bind_of("$STAGE/guest", $start->{guestAt}, 'ro'), bind_of("$STAGE/files", $start->{filesAt}, 'rw'));
  for my $file (@{ $start->{files} }) {
    my $path = "$STAGE/files/$file->{name}";
    utf8::encode $file->{text};
    write_file $path, $file->{text};
    chown $first, $first, $path if $file->{writable};
    push @mounts, bind_of($path, $file->{at}, $file->{writable} ? 'rw' : 'ro');
  }

  # Docker's own /etc/hosts and its like would be read-only to the computer's root.
  $spec->{mounts} = [(grep { $_->{type} ne 'bind' } @{ $spec->{mounts} }), @mounts];
  $spec->{root} = { path => "$STAGE/root" };
  push @{ $spec->{hooks}{createContainer} }, boot_id_hook;
  my $linux = $spec->{linux};
  push @{ $linux->{namespaces} }, { type => 'user' };
  $linux->{$_} = [{ containerID => 0, hostID => 0 + $first, size => 0 + $IDS }] for qw(uidMappings gidMappings);
  $linux->{sysctl}{'net.ipv4.ping_group_range'} &&= '0 ' . ($IDS - 1);
  write_file "$option{'--bundle'}/config.json", $json->encode($spec) =~ s/"seccomp":0/"seccomp":$seccomp/r;

  unlink $start->{pidLink};
  symlink $option{'--pid-file'}, $start->{pidLink} or die "cannot write $start->{pidLink}: $!\n";
}

if ($ARGV[0] eq 'remove-loop') {
  remove_loop $ARGV[1];
  exit;
}

if ($ARGV[0] eq 'hold') {
  mount_disk $ARGV[1];
  syswrite STDOUT, "$STAGE/disk\n";
  readline STDIN;
  add_ballast;
  # Unlike an exit, this returns only once the disk is whole. If a tool still has it open, its lock says so.
  syscall $syscall{umount}, my $target = "$STAGE/disk", 0;
  exit;
}

my %option = map { @ARGV[$_, $_ + 1] } grep { $ARGV[$_] =~ /^--/ } 0 .. $#ARGV - 1;
unless (eval { prepare $ARGV[-1], %option; 1 }) {
  chomp(my $reason = "casulo: $@");
  # Docker shows the last error in runc's log.
  if (open my $log, '>>', $option{'--log'} // '/dev/stderr') {
    printf $log qq({"level":"error","msg":"%s"}\n), $reason =~ s/["\\\x00-\x1f]/ /gr;
  }
  exit 1;
}
exec 'runc', @ARGV or die "casulo: cannot run runc: $!\n";
