import type Docker from 'dockerode';
import { checkKernel, checkTools } from '../../node-agent/pool/checks.js';
import { registerRuntime } from '../../node-agent/runtime/register.js';
import { say } from '../output.js';

/** Gives Docker the runtime that starts computers, if the host can run them, and says what that changed. */
export async function prepareHost(docker: Docker): Promise<void> {
  checkKernel();
  await checkTools();
  for (const change of await registerRuntime(docker)) say(change);
}
