import { z } from 'zod';
import { Cause } from '../../shared/api.js';
import { tool } from './tool.js';
import { Trimmed } from './trim.js';

const processId = z.string().describe('From run_command');
export const timeoutSeconds = z.number().positive().max(86_400).default(600);

export const SHELL_TOOLS = {
  run_command: tool({
    description:
      'Run a line of bash on your Debian computer, which has sudo, git, Python, Node and a C compiler. Files and installed ' +
      'packages last between calls; the working folder and variables do not. Long output loses its middle.',
    input: {
      command: z.string(),
      cwd: z.string().optional().describe('By default /workspace'),
      timeout_seconds: timeoutSeconds,
      background: z.boolean().default(false).describe('For a server: return at once, and leave it running'),
    },
    async run(computer, { command, cwd, timeout_seconds, background }, signal) {
      if (background) {
        const started = await computer.spawn(command, { cwd, background });
        started.detach();
        return `Started as process ${started.id}.`;
      }
      const [stdout, stderr] = [new Trimmed(), new Trimmed()];
      const { exitCode, explanation } = await computer.exec(command, {
        onStdout: stdout.add,
        onStderr: stderr.add,
        cwd,
        timeoutMs: timeout_seconds * 1000,
        signal,
      });
      const plain =
        exitCode === 0 && explanation.cause === Cause.EXITED && !explanation.memoryKill && !explanation.refusals;
      const text = [stdout.text, stderr.text && `[stderr]\n${stderr.text}`, !plain && explanation.message]
        .filter(Boolean)
        .join('\n');
      if (exitCode !== 0) throw new Error(text);
      return text || 'It succeeded, and printed nothing.';
    },
  }),

  read_process: tool({
    description: 'The output of a background command so far, and how it ended if it has.',
    input: { process_id: processId },
    readOnly: true,
    async run(computer, { process_id }) {
      // Asked first, so that a command that is said to have ended has its last lines.
      const { exit } = (await computer.processes()).find(({ id }) => id === process_id) ?? {};
      const [output, command] = [new Trimmed(), await computer.attach(process_id, { replayOnly: true })];
      for await (const { text } of command) output.add(text);
      const lost = command.skippedBytes > 0 ? `[… its first ${command.skippedBytes} bytes are no longer kept …]\n` : '';
      return `${lost}${output.text}\n${exit?.explanation?.message ?? 'It is still running.'}`;
    },
  }),

  kill_process: tool({
    description: 'Kill a background command, and all that it started.',
    input: { process_id: processId },
    async run(computer, { process_id }) {
      const command = await computer.attach(process_id);
      await command.kill();
      return (await command.wait()).explanation.message;
    },
  }),

  expose_port: tool({
    description: 'A link with which the person can open an HTTP server that runs on the computer.',
    input: { port: z.number().int().min(1).max(65_535) },
    run: async (computer, { port }) => (await computer.exposePort(port)).url,
  }),
};
