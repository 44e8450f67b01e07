import { closeSync, fstatSync, lstatSync } from 'node:fs';
import { FileServiceDefinition } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { GUEST_ENDED, GUEST_SOCKET, GuestServiceDefinition, SOCKET_FOLDER } from '../../shared/guest-protocol.js';
import { InsideServiceDefinition } from '../../shared/node-protocol.js';
import { Channel, type Stub } from '../../shared/rpc/channel.js';
import { O_PATH, openInside } from '../system/inside.js';
import { untrusted } from './untrusted.js';

export interface GuestLink {
  guest: Stub<GuestServiceDefinition>;
  files: Stub<FileServiceDefinition>;
  inside: Stub<InsideServiceDefinition>;
  close(): void;
}

/**
 * Reaches the guest's socket through the container's own root, so no host folder is shared with it. The connection
 * is made to an open descriptor, so it follows no link, and its path is short enough for a unix socket.
 */
export function linkToGuest(pid: number): GuestLink | undefined {
  const fd = openSocket(pid);
  if (fd === undefined) return undefined;
  const channel = new Channel({
    address: `unix:/proc/self/fd/${fd}`,
    unreachable: () => new CasuloError('UNAVAILABLE', 'The computer stopped answering. Try again.'),
    untrusted,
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
  const socket = openInside(pid, [SOCKET_FOLDER, GUEST_SOCKET], O_PATH);
  if (socket === undefined || fstatSync(socket).isSocket()) return socket;
  closeSync(socket);
  return undefined;
}
