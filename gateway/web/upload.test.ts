import fc from 'fast-check';
import { expect, test } from 'vitest';
import { partsOf } from './upload.js';

const HEADERS = { 'content-type': 'multipart/form-data; boundary=edge' };
const head = (name) => `--edge\r\nContent-Disposition: form-data; name="file"; filename="${name}"\r\n\r\n`;
const formOf = (files) =>
  Buffer.from(`${files.map(([name, text]) => `${head(name)}${text}\r\n`).join('')}--edge--\r\n`);

const texts = fc
  .array(fc.constantFrom('x', 'olá', '\r', '\n', '\r\n', '-', '--', '\r\n--', '\r\n--ed', '\r\n--edg'), {
    maxLength: 12,
  })
  .map((pieces) => pieces.join(''));
const forms = fc.array(fc.tuple(fc.constantFrom('a', '/b/c.txt', '報告.csv'), texts), { minLength: 1, maxLength: 4 });
const sizes = fc.array(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 1, max: 300 })), { minLength: 1 });

async function* split(body, steps) {
  for (let at = 0, step = 0; at < body.length;) yield body.subarray(at, (at += steps[step++ % steps.length]));
}

/** The parts that ended without an error, and the error. */
async function read(chunks) {
  const whole = [];
  try {
    for await (const { fileName, data } of partsOf(HEADERS, chunks)) {
      const pieces = [];
      for await (const piece of data) pieces.push(piece);
      whole.push([fileName, Buffer.concat(pieces).toString()]);
    }
  } catch (error) {
    return { whole, error };
  }
  return { whole };
}

test("a form's files come out as they went in, however its bytes arrive", async () => {
  const property = fc.asyncProperty(forms, sizes, async (files, steps) => {
    expect(await read(split(formOf(files), steps))).toEqual({ whole: files });
  });
  await fc.assert(property, { numRuns: 200 });
});

test('a form that is cut short is refused, and no part of a file passes for all of it', async () => {
  const property = fc.asyncProperty(forms, sizes, fc.nat(), async (files, steps, cut) => {
    const body = formOf(files);
    const { whole, error } = await read(split(body.subarray(0, cut % (body.length - 2)), steps));
    expect(error).toMatchObject({ status: 400 });
    expect(whole).toEqual(files.slice(0, whole.length));
  });
  await fc.assert(property, { numRuns: 200 });
});

test('an endless form is read only as far as its parts are asked for', async () => {
  let sent = 0;
  async function* endless() {
    for (; ; sent++) yield Buffer.from(`${head('a')}x\r\n`);
  }
  let parts = 0;
  for await (const { fileName } of partsOf(HEADERS, endless())) if (fileName && ++parts === 10) break;
  expect(sent).toBeLessThanOrEqual(11);
});
