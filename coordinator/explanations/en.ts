import { Cause, RefusalReason } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import {
  type KernelWords,
  type LostWords,
  type MemoryWords,
  type Occasion,
  RAISED,
  type RefusalWords,
  type Subject,
} from './wording.js';

const LEAD: Record<Subject, string> = {
  command: 'The command was stopped',
  code: 'The code was stopped',
  kernel: 'The Python kernel was stopped',
  process: 'A process was stopped',
  write: 'Writes fail',
  browser: 'The browser, or one of its pages, was stopped',
  turn: 'The turn ended',
  hibernated: 'The computer hibernated',
  stopped: 'The computer was stopped',
  resized: 'The computer was resized',
  discarded: 'The computer was discarded',
};

export const kernelInEnglish: KernelWords = {
  ignoredInterrupt: 'The Python kernel had to be ended, because code in it ignored an interrupt.',
  lost: "The Python kernel's variables and imports are gone, so run the code that made them again.",
};

const SAFE = 'Your files are safe.';

function ranOut({ limit, size, byHost, maxSize, heapFull }: MemoryWords, who = 'the computer'): string {
  if (maxSize)
    return `the computer's host was full, so the computer could not grow beyond the ${limit} of size ${size}.`;
  if (heapFull)
    return `a program ran out of memory: it filled the heap that it gets on size ${size}, which has ${limit}.`;
  if (byHost) return `the computer's host ran out of memory, though the computer was within its ${limit}.`;
  return `${who} ran out of memory: it reached the ${limit} of size ${size}.`;
}

function advice({ suggestedSize, byHost }: MemoryWords): string {
  if (byHost) return 'A larger size would not help. Try again in a moment.';
  return suggestedSize
    ? `Choose size ${suggestedSize} or larger in the agent's settings and try again.`
    : 'This is the largest size, so split the work or have it use less memory, and try again.';
}

/** What was lost, as a list in a sentence. Empty if nothing was. */
export function lostInEnglish(lost: LostWords): string {
  if (lost.unrecorded) return 'whatever was done since';
  const turns = lost.finishedTurns === 1 ? 'finished turn' : `${lost.finishedTurns} finished turns`;
  const parts = [
    lost.finishedTurns > 0 && `the changes of the last ${turns}`,
    lost.outsideChanges && 'the changes made outside a turn since then',
    lost.runningTurn && 'the changes of the turn that was running',
  ].filter((part) => part !== false);
  if (parts.length === 0 && lost.backgroundChanges)
    parts.push('anything that its programs wrote in the background since then');
  return new Intl.ListFormat('en-GB').format(parts);
}

function afterLoss(lost: LostWords): string {
  if (!lost.savedAt) return "The computer's host was lost before its files were first saved, so they are gone.";
  const restored = `The computer's host was lost, so it goes on from the files that were saved at ${lost.savedAt}, without its running programs.`;
  const except = lost.partlySaved ? ', except what was written before that time' : '';
  return `${restored} ${lostInEnglish(lost) ? `What was lost: ${lostInEnglish(lost)}${except}.` : 'No file was lost.'}`;
}

export function refusalInEnglish({ host, port, target, entry, set, address, reason }: RefusalWords): string {
  const refused = port ? `A connection to ${target} was refused` : `A lookup of ${host} was refused`;
  const allow = `To allow it, add ${entry}${set ? `, or the set ${set},` : ''} to the agent's network, which applies from the next turn.`;
  switch (reason) {
    case RefusalReason.PENDING:
      return `Approval to reach ${target} is pending. Try again once the person has answered.`;
    case RefusalReason.DECLINED:
      return `${refused} because the person said no. A later turn can ask again.`;
    case RefusalReason.NO_TURN:
      return `${refused} because nobody can be asked outside a busy turn. ${allow}`;
    case RefusalReason.TOO_MANY_QUESTIONS:
      return `${refused} because the turn has as many questions as it may. ${allow}`;
    case RefusalReason.NEEDS_PORT:
      return `${refused} because its protocol carries no name. ${allow}`;
    case RefusalReason.PROTECTED_ADDRESS:
      return `${refused} because its address, ${address}, is private or the host's own. ${allow}`;
    case RefusalReason.OTHER_HOST:
      return `A request for ${target} was refused because its connection was not made for that name. Connect to the name itself.`;
    case RefusalReason.BAD_CERTIFICATE:
      return `${refused} because the computer's host does not trust its certificate, so it got no credential. If the certificate is genuine, add its authority to that host's.`;
    default:
      return `${refused}. ${allow}`;
  }
}

export function english(occasion: Occasion): string {
  const { subject, cause, memory, lost, setAside, size } = occasion;
  if (lost) return afterLoss(lost);
  if (size && cause === Cause.OUT_OF_MEMORY)
    return `The computer grew to size ${size} because it was about to run out of memory. Its work goes on.`;
  if (size && cause === Cause.IDLE) return `The computer went back to size ${size} when it was stopped.`;
  if (size && cause === Cause.HOST_OUT_OF_MEMORY)
    return `The computer went back to size ${size} because its host is full. It can grow again when there is room.`;
  if (setAside)
    return `The computer stopped, and could not start with its changes to system files. They were moved to ${setAside}, so packages may need installing again. Your other files are safe.`;
  if (memory && (cause === Cause.OUT_OF_MEMORY || cause === Cause.HOST_OUT_OF_MEMORY)) {
    const who = subject === 'stopped' ? 'it' : undefined;
    return `${LEAD[subject]} because ${ranOut(memory, who)} ${SAFE} ${advice(memory)}`;
  }
  const aside = memory ? ` One of its processes was stopped because ${ranOut(memory)} ${advice(memory)}` : '';
  return [sentence(occasion) + aside, ...(occasion.refused?.map(refusalInEnglish) ?? [])].join(' ');
}

function sentence({ subject, cause, exitCode, signal, disk, program }: Occasion): string {
  const lead = LEAD[subject];
  const failed = subject === 'command' ? 'The command failed' : subject === 'code' ? 'The code failed' : lead;
  const ofTurn = subject === 'turn';
  if (subject === 'code' && cause === Cause.COMPLETED) return 'The code ran to its end.';
  if (subject === 'code' && RAISED.has(cause)) return 'The code raised an exception.';
  if (subject === 'kernel' && cause === Cause.EXITED) return `The Python kernel exited with code ${exitCode}.`;
  switch (cause) {
    case Cause.EXITED:
    case Cause.NETWORK_REFUSED:
    case Cause.APPROVAL_PENDING:
      return `The command exited with code ${exitCode}.`;
    case Cause.SIGNALED:
      return `${ofTurn ? `${lead} because its driver was killed` : lead} by the signal ${signal}.`;
    case Cause.REBOOTED:
      return `${lead} because the sandbox was not to keep its running programs. ${SAFE}`;
    case Cause.TIMED_OUT:
      if (subject === 'discarded') return 'The sandbox reached its timeout, and its files were discarded.';
      if (ofTurn && exitCode === undefined) return `${lead} because its sandbox reached its timeout.`;
      return `${lead} because ${ofTurn ? 'its driver' : 'it'} ran past its timeout. Allow it more time and try again.`;
    case Cause.REQUESTED:
      if (subject === 'stopped' && disk) return `${lead} to take its larger disk of ${disk}. ${SAFE}`;
      if (subject === 'stopped') return `${lead} to take a smaller size. ${SAFE}`;
      if (subject === 'discarded') return `${lead} on request, with its files.`;
      if (ofTurn)
        return `${lead} because its ${exitCode === undefined ? 'computer was discarded' : 'driver was killed'} on request.`;
      return `${lead} on request.`;
    case Cause.IDLE:
      return subject === 'hibernated'
        ? `${lead} because it was idle. It wakes by itself when it is next used.`
        : `${lead} because nobody had used it for a while, which ended its running programs. ${SAFE}`;
    case Cause.EXPIRED:
      return subject === 'discarded'
        ? 'The computer expired because nobody had used it for a long time, and its files were discarded.'
        : `${lead} because the wait for an answer expired. Send a new message to go on.`;
    case Cause.NO_SIGNAL:
      return `${lead} because the agent stopped responding. ${SAFE} Send a new message to go on.`;
    case Cause.CRASHED:
      if (subject === 'discarded') return 'The computer was removed from its host, and its files are gone.';
      if (subject === 'stopped')
        return `The computer stopped unexpectedly. ${SAFE} It starts again when it is next used.`;
      return `${lead} because the computer stopped unexpectedly. Try again.`;
    case Cause.NODE_LOST:
      if (subject === 'discarded') return "The computer's host was taken out of service, and its files are gone.";
      if (subject === 'hibernated')
        return `${lead} because its host was cut off. It wakes by itself when it is next used.`;
      return `${lead} because the computer's host stopped answering. Try again when it is back.`;
    case Cause.EVICTED:
      return `${lead} to make room on its host or to leave it, which ended its running programs. ${SAFE}`;
    case Cause.COMPLETED:
      return 'The turn finished its work.';
    case Cause.CANCELLED:
      return ofTurn ? 'The turn was cancelled.' : `${lead} because its turn was cancelled.`;
    case Cause.FAILED:
      return exitCode === undefined ? 'The turn failed.' : `The turn failed: its driver exited with code ${exitCode}.`;
    case Cause.SUPERSEDED:
      return `${lead} because the conversation went on while it was waiting for an answer.`;
    case Cause.DISK_FULL:
      return `${failed} because the computer's ${disk ? `${disk} of ` : ''}disk is full. ${SAFE} Delete some of them, or raise the agent's disk allowance.`;
    case Cause.HOST_DISK_FULL:
      return `${failed} because the computer's host ran out of disk space. ${SAFE} A larger allowance would not help. Delete what you no longer need, or try again later.`;
    case Cause.PROCESS_LIMIT:
      return `${lead} because the computer reached its limit of ${LIMITS.tasksPerComputer} processes and threads. Run fewer at once and try again.`;
    case Cause.PROGRAM_MEMORY_LIMIT: {
      const limit = program
        ? `its own memory limit of ${program.limit}, which ${program.setting} sets`
        : 'its own memory limit';
      return `${lead} because a program reached ${limit}. A larger size alone would not help. Raise that limit and try again.`;
    }
    case Cause.UNDONE:
      if (subject !== 'stopped') return `${lead} because a turn was undone.`;
      return "A turn was undone, with every turn after it. The computer's files are back as that turn found them, and its running programs were ended.";
    case Cause.RESTORED:
      if (subject !== 'stopped') return `${lead} because the computer was restored to a checkpoint.`;
      return "The computer's files were restored to a checkpoint, and its running programs were ended.";
    case Cause.FORKED:
      return 'The computer was made from a checkpoint. It has the files of that moment, but not the programs that were running.';
    case Cause.OUT_OF_MEMORY:
    case Cause.HOST_OUT_OF_MEMORY:
    case Cause.UNSPECIFIED:
    case Cause.UNRECOGNIZED:
      return `${lead}.`;
  }
}
