import { z } from 'zod';
import { Cause } from '../../shared/api.js';
import { MIB } from '../../shared/units.js';
import type { CodeResult } from '../code-results.js';
import { LARGEST_PICTURE_BYTES, pictureType } from './pictures.js';
import { type Content, text, tool } from './tool.js';
import { timeoutSeconds } from './shell.js';
import { trim, Trimmed } from './trim.js';

const MOST_PICTURES = 8;

export const PYTHON_TOOLS = {
  run_python: tool({
    description:
      'Run Python on your computer, as in a notebook: variables and imports last between calls, and you get the value ' +
      'of the last expression. It has pandas and matplotlib, and you see the charts that it shows. To give one to the ' +
      'person, save it and call link_file. Long output loses its middle.',
    input: {
      code: z.string(),
      timeout_seconds: timeoutSeconds,
      restart: z.boolean().default(false).describe('Drop every variable first'),
    },
    async run(computer, { code, timeout_seconds, restart }, signal) {
      if (restart) await computer.kernel.restart();
      const [shown, stderr] = [new Trimmed(), new Trimmed()];
      const pictures: Content = [];
      const onResult = ({ data, text: words }: CodeResult): void => {
        const bytes = Object.entries(data).find(([type, form]) => pictureType(form) === type)?.[1];
        const mimeType = bytes && pictureType(bytes);
        if (!bytes || !mimeType) shown.add(`${words}\n`);
        else if (bytes.length > LARGEST_PICTURE_BYTES)
          shown.add(`[A picture over ${LARGEST_PICTURE_BYTES / MIB} MB is left out. Make it smaller.]\n`);
        else if (pictures.length === MOST_PICTURES)
          shown.add(`[A picture is left out: one call shows ${MOST_PICTURES}.]\n`);
        else pictures.push({ type: 'image', mimeType, data: bytes.toString('base64') });
      };
      const { error, explanation, restarted } = await computer.runCode(code, {
        onStdout: shown.add,
        onStderr: stderr.add,
        onResult,
        timeoutMs: timeout_seconds * 1000,
        signal,
      });
      const isError = explanation.cause !== Cause.COMPLETED;
      const plain =
        (!isError || (error && explanation.cause === Cause.FAILED)) && !explanation.memoryKill && !explanation.refusals;
      const words = [
        restarted && !restart && `Since the last call: ${restarted.message}`,
        shown.text,
        stderr.text && `[stderr]\n${stderr.text}`,
        error && trim(error.traceback || `${error.name}: ${error.message}`),
        !plain && explanation.message,
      ]
        .filter(Boolean)
        .join('\n');
      const content = [...(words ? text(words) : []), ...pictures];
      return isError ? { isError, content } : content.length > 0 ? content : 'It succeeded, and printed nothing.';
    },
  }),
};
