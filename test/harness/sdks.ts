// E2B's published packages, which scripts/set-up installs in test/sdks.
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { Program } from './programs.js';

export const SDKS = resolve('test/sdks');
const INSTALLED_NODE = '/var/cache/casulo/node/bin/node';
export const NEWER_NODE = existsSync(INSTALLED_NODE) ? INSTALLED_NODE : process.execPath;

/** For the SDK's calls in this process. */
export const e2bOptions = ({ httpAddress, token }, key = token) => ({
  apiUrl: `http://${httpAddress}/e2b`,
  sandboxUrl: `http://${httpAddress}`,
  apiKey: `e2b_${key}`,
});

export function e2bEnv(cluster, key) {
  const { apiUrl, sandboxUrl, apiKey } = e2bOptions(cluster, key);
  return { E2B_API_URL: apiUrl, E2B_SANDBOX_URL: sandboxUrl, E2B_API_KEY: apiKey };
}

/**
 * Runs a program that imports the newest `e2b` or `@e2b/code-interpreter`, on the Node that those need. It is the body
 * of an async function, with the package's exports in `sdk`. Resolves with what it returns, as JSON.
 */
export async function runWithNewest(name, env, body) {
  const script = `import * as sdk from '${name}';
    console.log(JSON.stringify((await (async () => {${body}})()) ?? null));`;
  const program = new Program(NEWER_NODE, ['--input-type=module', '-e', script], { env, cwd: SDKS });
  const { code, stdout, stderr } = await program.finish();
  if (code !== 0) throw new Error(`the program failed:\n${stdout}${stderr}`);
  return JSON.parse(stdout.trim().split('\n').at(-1));
}
