// What Casulo itself writes in a computer, which is not a turn's work.
import { GUEST_MOUNT, SOCKET_FOLDER } from '../../../shared/guest-protocol.js';
import { isFolder } from './disk.js';
import type { Entry, Overlay } from './overlay.js';

const inHome = (path: string): string => `/home/user/${path}`;

/** With all that they hold. */
const SCRATCH = new Set([
  // Mount points.
  `/${SOCKET_FOLDER}`,
  GUEST_MOUNT,
  // images/guest/bin/screen
  '/tmp/.X0-lock',
  '/tmp/.X11-unix/X0',
  '/tmp/.casulo-screen',
  // images/guest/bin/browser, and what Chromium and its libraries keep outside the profile.
  ...[
    '.cache/casulo-browser',
    '.cache/fontconfig',
    '.cache/mesa_shader_cache',
    '.cache/openbox',
    '.config/casulo-browser',
    '.config/chromium/Crash Reports',
    '.config/glib-2.0/settings/keyfile',
    '.local/share/pki/nssdb',
    '.local/share/recently-used.xbel',
    '.pki/nssdb',
  ].map(inHome),
]);
const CHROMIUM_TEMPORARY = /^\/tmp\/\.?org\.chromium\.Chromium\.[\w.]+$/;
/** WriteFile's, in any folder. */
const DRAFT = /^\.casulo-[\da-f-]{36}$/;

/** These come with the screen and the browser, but a turn may use them too. */
const SHARED_FOLDERS = new Set([
  '/tmp/.X11-unix',
  ...[
    '.cache',
    '.config',
    '.config/chromium',
    '.config/glib-2.0',
    '.config/glib-2.0/settings',
    '.config/gtk-3.0',
    '.local',
    '.local/share',
    '.local/share/pki',
    '.pki',
    'Downloads',
  ].map(inHome),
]);

export function isScratch(path: string, name: string): boolean {
  return SCRATCH.has(path) || CHROMIUM_TEMPORARY.test(path) || DRAFT.test(name);
}

export function isSharedFolder(path: string, entry: Entry): boolean {
  return isFolder(entry.file) && SHARED_FOLDERS.has(path);
}

/** For a shared folder. */
export async function holdsOnlyScratch(overlay: Overlay, path: string, folder: Entry): Promise<boolean> {
  for (const [name, listed] of await overlay.list(folder)) {
    const inner = `${path}/${name}`;
    const entry = isScratch(inner, name) ? undefined : await overlay.entry(folder, name, listed);
    if (entry && !(isSharedFolder(inner, entry) && (await holdsOnlyScratch(overlay, inner, entry)))) return false;
  }
  return true;
}
