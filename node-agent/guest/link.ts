import { closeSync, constants, fstatSync, lstatSync, openSync } from 'node:fs';
import { FileServiceDefinition } from '../../shared/api.js';
import { CasuloError, errnoOf } from '../../shared/errors.js';
import { GUEST_ENDED, GUEST_SOCKET, GuestServiceDefinition, SOCKET_FOLDER } from '../../shared/guest-protocol.js';
import { InsideServiceDefinition } from '../../shared/node-protocol.js';
import { Channel, type Stub } from '../../shared/rpc/channel.js';
import { wary } from './wary.js';

const O_PATH = 0o10000000;

export interface GuestLink {
  guest: Stub<GuestServiceDefinition>;
  files: Stub<FileServiceDefinition>;
  inside: Stub<InsideServiceDefinition>;
  close(): void;
}

/**
 * Reaches the guest's socket through the container's own root, so no host folder is shared with it. Root in the
 * computer may have put a link there: each step is opened without following one, and the connection is made to the
 * open descriptor. That also keeps the path short enough for a unix socket.
 */
export function linkToGuest(pid: number): GuestLink | undefined {
  const fd = openSocket(pid);
  if (fd === undefined) return undefined;
  const channel = new Channel({
    address: `unix:/proc/self/fd/${fd}`,
    unreachable: () => new CasuloError('UNAVAILABLE', 'The computer stopped answering. Try again.'),
    wary,
  });
  let open = true;
  return {
    guest: channel.stub(GuestServiceDefinition),
    files: channel.stub(FileServiceDefinition),
    inside: channel.stub(InsideServiceDefinition),
    close() {
      if (!open) return;
      open = false;
      channel.close();
      closeSync(fd);
    },
  };
}

/** The container has stopped, or says that its guest has ended, so a start need not wait for one. */
export function guestHasEnded(pid: number): boolean {
  try {
    lstatSync(`/proc/${pid}/root/${SOCKET_FOLDER}`);
    return !!lstatSync(`/proc/${pid}/root/${SOCKET_FOLDER}/${GUEST_ENDED}`, { throwIfNoEntry: false });
  } catch {
    return true;
  }
}

function openSocket(pid: number): number | undefined {
  let folder: number | undefined;
  try {
    folder = openSync(`/proc/${pid}/root/${SOCKET_FOLDER}`, O_PATH | constants.O_NOFOLLOW | constants.O_DIRECTORY);
    const socket = openSync(`/proc/self/fd/${folder}/${GUEST_SOCKET}`, O_PATH | constants.O_NOFOLLOW);
    if (fstatSync(socket).isSocket()) return socket;
    closeSync(socket);
    return undefined;
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'ESRCH'].includes(errnoOf(error) ?? '')) return undefined;
    throw error;
  } finally {
    if (folder !== undefined) closeSync(folder);
  }
}
