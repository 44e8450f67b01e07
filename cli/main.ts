#!/usr/bin/env node
import { CommanderError } from 'commander';
import { CasuloError, errnoOf, messageOf, SetupError } from '../shared/errors.js';
import { exactArguments } from './arguments.js';
import { note, printableLines } from './output.js';
import { createProgram } from './program/index.js';

const FAILED = 1;
const MISUSED = 2;
/** `exec` passes on the command's own code, so its own failures take one that commands leave alone, as Docker's do. */
const EXEC_FAILED = 125;

// Whoever was reading, such as `head`, has all that it wants.
process.stdout.on('error', () => process.exit());

try {
  await createProgram().parseAsync(exactArguments(), { from: 'user' });
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : MISUSED;
  } else {
    const expected = error instanceof CasuloError || error instanceof SetupError || errnoOf(error) !== undefined;
    note(expected ? printableLines(messageOf(error)) : String(error instanceof Error ? error.stack : error));
    process.exitCode = process.argv[2] === 'exec' ? EXEC_FAILED : FAILED;
  }
}

// An open standard input would keep the process alive. Output to a pipe may still be on its way.
await Promise.all(
  [process.stdout, process.stderr].map((stream) => new Promise((resolve) => stream.write('', resolve))),
);
process.exit();
