// A script that stands in for a language model. To use a real one, replace `nextStep`: send it the transcript, offer
// it the three tools, and return its tool call or its answer. Nothing else changes.

/**
 * @typedef {{ tool: 'run', command: string }
 *   | { tool: 'write', path: string, text: string }
 *   | { tool: 'browse', url: string }} ToolCall
 * @typedef {ToolCall | { tool: 'answer', text: string }} Step
 * @typedef {{ from: 'person' | 'tool', text: string } | { from: 'model', step: Step }} Entry
 */

/**
 * A real model plugs in here.
 * @param {Entry[]} transcript
 * @returns {Promise<Step>}
 */
export function nextStep(transcript) {
  const askedAt = transcript.findLastIndex((entry) => entry.from === 'person');
  const [message = '', ...results] = transcript.slice(askedAt).flatMap((entry) => ('text' in entry ? entry.text : []));
  const answer = results.at(-1)?.endsWith('Exit code 0.') === false ? 'That did not go through.' : 'Done.';
  return Promise.resolve(script(message)[results.length] ?? { tool: 'answer', text: answer });
}

/**
 * @param {string} message
 * @returns {Step[]}
 */
function script(message) {
  const said = message.trim().toLowerCase();
  // These characters mean nothing to a shell.
  const [, host] = /^fetch ([a-z\d.-]+)$/.exec(said) ?? [];
  if (host) return [{ tool: 'run', command: `curl -sS -o /dev/null -w 'HTTP %{http_code}\\n' https://${host}/` }];
  switch (said) {
    case 'key':
      if (!process.env.CHAT_API_KEY) return [{ tool: 'answer', text: 'I have none. See examples/README.md.' }];
      return [
        { tool: 'run', command: 'echo "All that I have is $API_KEY"' },
        { tool: 'run', command: 'curl -sS -H "Authorization: Bearer $API_KEY" "$API_URL"' },
      ];
    case 'count':
      return [{ tool: 'run', command: 'for n in 1 2 3 4 5; do echo "step $n"; sleep 0.5; done' }];
    case 'read':
      return [{ tool: 'run', command: 'cat note.txt' }];
    case 'delete':
      return [{ tool: 'run', command: 'rm -v note.txt' }];
    case 'browse':
      return [
        { tool: 'write', path: '/tmp/hello.html', text: '<body bgcolor="teal"><h1>Hello from the computer</h1>' },
        { tool: 'browse', url: 'file:///tmp/hello.html' },
        { tool: 'answer', text: 'This is my screen, live.' },
      ];
    case 'build':
      return [{ tool: 'run', command: `python3 -c "held = b'x' * 3 * 2**30"` }];
    default:
      // The person's text goes into a file, and never into a command line.
      return [
        { tool: 'write', path: 'note.txt', text: message },
        { tool: 'run', command: 'cat note.txt' },
      ];
  }
}
