// The private protocol between node agent and guest, and the places inside a computer that both know.
export * from './generated/casulo/guest/v1/guest.js';

/** A small tmpfs. As a mount point at the top, it cannot be renamed or replaced from inside. */
export const SOCKET_FOLDER = '.casulo';
export const GUEST_SOCKET = 'guest.sock';
/** Where the node agent mounts the guest's code, read-only. */
export const GUEST_MOUNT = '/opt/casulo';
/** Appears beside the socket once the guest's process has ended. */
export const GUEST_ENDED = 'ended';
/** The image's link to the Node that runs the guest. */
export const GUEST_RUNTIME = '/usr/local/lib/casulo-guest';
/** The authorities of its credentials' hosts, and the system's bundle, which has them too. */
export const AUTHORITIES_FILE = '/usr/local/share/ca-certificates/casulo.crt';
export const SYSTEM_BUNDLE = '/etc/ssl/certs/ca-certificates.crt';
