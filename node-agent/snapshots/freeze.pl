#!/usr/bin/perl
# freeze.pl DEVICE FOLDER ID: copies the mounted disk in a computer's folder to snapshots/ID. It is in Perl because Node
# cannot make these system calls.
#
# The file system is frozen meanwhile, so writers wait and readers do not. It prints "held" once no new write can start,
# and "taken SECTORS" at the end, with what the device had been written while frozen.
#
# It finishes by itself if the node agent dies. If it is killed too, the file `frozen` says so, and running it again
# finishes the job.
use strict;
use Config;

my ($device, $folder, $id) = @ARGV;
my ($FIFREEZE, $FITHAW, $FICLONE) = (0xC0045877, 0xC0045878, 0x40049409);
my ($LOCK_EX, $WNOHANG, $EBUSY, $BLOCK_BYTES) = (2, 1, 16, 4096);
my ($LOOK_SECONDS, $LOOKS_PER_NUDGE) = (0.0005, 400);
my %syscall = (
  fsopen => 430, fsconfig => 431, fsmount => 432,
  %{ { x86_64 => { fallocate => 285, splice => 275 }, aarch64 => { fallocate => 47, splice => 76 } }->{ $Config{archname} =~ s/-.*//r } },
);

sub call {
  my ($name, @arguments) = @_;
  my $result = syscall $syscall{$name}, @arguments;
  die "$name failed: $!\n" if $result < 0;
  return $result;
}

sub text_of {
  open my $file, '<', $_[0] or return '';
  local $/;
  return scalar <$file>;
}

# A second mount of the device is the same file system. This one is attached nowhere, and ends with the process.
sub open_top {
  my ($SET_STRING, $CREATE, $NOSUID_NODEV_NOEXEC) = (1, 6, 14);
  my $context = call fsopen => 'ext4', 0;
  call fsconfig => $context, $SET_STRING, 'source', "/dev/$device", 0;
  call fsconfig => $context, $CREATE, 0, 0, 0;
  my $mount = call fsmount => $context, 0, $NOSUID_NODEV_NOEXEC;
  open my $top, '<', "/proc/self/fd/$mount" or die "cannot open the disk's top folder: $!\n";
  return $top;
}

# splice(2) from a pipe to a file holds the file system open for writing while it waits for the pipe, which may be for
# ever. A signal makes it let go, and start over. The computer's processes are those whose ids start at the same place.
sub nudge_splicers {
  my $ids = text_of '/proc/' . (0 + text_of "$folder/pid") . '/uid_map';
  return unless $ids =~ /^\s*0\s+[1-9]/ and opendir my $proc, '/proc';
  # One that is stopped has let go already, and must stay stopped.
  my $waits = sub { text_of("$_[0]/syscall") =~ /^$syscall{splice} / and text_of("$_[0]/status") =~ /^State:\tS/m };
  for my $pid (grep { /^\d+\z/ && text_of("/proc/$_/uid_map") eq $ids } readdir $proc) {
    opendir my $tasks, "/proc/$pid/task" or next;
    kill STOP => $pid and kill CONT => $pid if grep { $waits->("/proc/$pid/task/$_") } readdir $tasks;
  }
}

# The kernel stops new writes first, and then writes out what is in memory, which can take seconds. A process that tries
# to delete a missing folder shows when the first part is done.
sub freeze {
  my ($top, $lock) = @_;
  my $parent = $$;
  my $freezer = fork // die "fork failed: $!\n";
  if ($freezer == 0) { ioctl $top, $FIFREEZE, 0 or $! == $EBUSY or die "cannot freeze the disk: $!\n"; exit }
  my $probe = fork;
  if (defined $probe and $probe == 0) {
    close $_ for $lock, *STDOUT, *STDERR;
    while (getppid == $parent) { rmdir '/proc/self/fd/' . fileno($top) . '/none'; select undef, undef, undef, $LOOK_SECONDS }
    exit;
  }
  my $held;
  for (my $looks = 1; waitpid($freezer, $WNOHANG) == 0; $looks++) {
    $held ||= $probe && text_of("/proc/$probe/wchan") eq 'percpu_rwsem_wait' && syswrite STDOUT, "held\n";
    nudge_splicers if $looks % $LOOKS_PER_NUDGE == 0;
    select undef, undef, undef, $LOOK_SECONDS;
  }
  my $failed = $?;
  kill KILL => $probe if $probe;
  die "the disk did not freeze\n" if $failed;
  syswrite STDOUT, "held\n" unless $held;
}

# A frozen disk's journal is empty. Its old contents would take up room in every snapshot, and slow each copy.
sub free_journal {
  my ($disk) = @_;
  my ($NEEDS_RECOVERY, $EXTENTS, $PUNCH_HOLE) = (4, 0xF30A, 3);
  sysseek $disk, 1024, 0 and sysread $disk, my $superblock, 1024 or return;
  my ($features, $magic, $depth, $blocks, $high, $low) = unpack '@96 V @268 v x4 v x8 v v V', $superblock;
  return if $features & $NEEDS_RECOVERY or $magic != $EXTENTS or $depth != 0 or $blocks < 2 or $blocks > 32768;
  # Its first block is its own superblock.
  syscall $syscall{fallocate}, fileno $disk, $PUNCH_HOLE, (($high << 32) + $low + 1) * $BLOCK_BYTES, ($blocks - 1) * $BLOCK_BYTES;
}

# A snapshot that has its name is whole.
sub copy {
  my $path = "$folder/snapshots/$id";
  return if -e $path;
  open my $disk, '+<', "$folder/disk" or die "cannot open the disk: $!\n";
  free_journal $disk;
  open my $draft, '>', "$path.draft" or die "cannot make a snapshot: $!\n";
  ioctl $draft, $FICLONE, 0 + fileno $disk and rename "$path.draft", $path or die "cannot make a snapshot: $!\n";
}

$SIG{$_} = 'IGNORE' for qw(HUP INT PIPE TERM);
my $lock;
open $lock, '<', $folder and flock $lock, $LOCK_EX or die "cannot lock the disk's folder: $!\n";
# While the device is held open, it cannot be given to another disk.
open my $attached, '<', "/dev/$device" or die "cannot open $device: $!\n";
die "the disk is no longer in use\n" unless text_of("/sys/block/$device/loop/backing_file") eq "$folder/disk\n";
my $top = open_top;
my $note;
open $note, '>', "$folder/frozen.draft" and syswrite $note, $id and rename "$folder/frozen.draft", "$folder/frozen"
  or die "cannot write to the pool: $!\n";
my $sectors = eval { freeze $top, $lock; copy; (split ' ', text_of "/sys/block/$device/stat")[6] };
my $failure = $@;
ioctl $top, $FITHAW, 0;
unlink "$folder/frozen";
die $failure if $failure;
syswrite STDOUT, "taken $sectors\n";
