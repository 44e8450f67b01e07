// The agent's settings: what its computers may reach, and the key that they use without seeing it.

/** @import { Casulo } from 'casulo' */

export const AGENT_ID = 'chat-example';

/** @param {Casulo} casulo */
export async function putAgent(casulo) {
  const { CHAT_API_URL = '', CHAT_API_KEY } = process.env;
  const hosts = CHAT_API_URL ? [new URL(CHAT_API_URL).host] : [];
  const agent = {
    id: AGENT_ID,
    // The browser needs a gigabyte.
    size: '1cpu-1gb',
    // With `ask`, a connection to any other name waits for the person.
    network: ['pypi', 'npm', ...hosts, 'ask'],
    env: { API_URL: CHAT_API_URL },
    // In the computer, $API_KEY is a stand-in. Casulo puts the key in its place on the way to these hosts.
    credentials: CHAT_API_KEY ? { API_KEY: { value: CHAT_API_KEY, hosts } } : undefined,
  };
  // Naming the fields withdraws the key of an earlier run, if this one has none.
  await casulo.api.agents.putAgent({ agent, updateMask: Object.keys(agent) });
}
