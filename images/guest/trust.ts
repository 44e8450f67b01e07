// Adds the authorities of the computer's credentials to the system's own, where curl, git, apt and Python look, and to
// Chromium's. Those of an earlier boot are taken out.
import { mkdir, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { errnoOf } from '../../shared/errors.js';
import { AUTHORITIES_FILE, SYSTEM_BUNDLE } from '../../shared/guest-protocol.js';

const CHROMIUM_POLICY = '/etc/chromium/policies/managed/casulo.json';
/** update-ca-certificates copies these into the bundle with the rest of the file. */
const [FIRST_LINE, LAST_LINE] = ["# Casulo's credentials begin", "# Casulo's credentials end"];

export async function trust(certificates: string[]): Promise<void> {
  const block = [FIRST_LINE, ...certificates, LAST_LINE, ''].join('\n');
  const bundle = await readFile(SYSTEM_BUNDLE, 'utf8').catch((error: unknown) =>
    errnoOf(error) === 'ENOENT' ? '' : Promise.reject(error as Error),
  );
  const others = bundle.replace(new RegExp(`^${FIRST_LINE}\\n[^#]*${LAST_LINE}\\n`, 'gm'), '');
  const inBase64 = certificates.map((pem) => pem.replace(/-----[^-]+-----|\s/g, ''));
  await replace(AUTHORITIES_FILE, block);
  await replace(SYSTEM_BUNDLE, block + others);
  await replace(CHROMIUM_POLICY, `${JSON.stringify({ CACertificates: inBase64 })}\n`);
}

/** A program may be reading it. */
async function replace(path: string, text: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  // Chromium reads every file in its folder, so the draft is made beside the bundle.
  const draft = `${dirname(SYSTEM_BUNDLE)}/.casulo-draft`;
  await mkdir(dirname(draft), { recursive: true });
  await writeFile(draft, text, { mode: 0o644 });
  await rename(draft, path);
}
