import { BinaryReader } from '@bufbuild/protobuf/wire';

/** No UTF-8 decodes to this. */
const MARK = '\ud800';

/** The usual reader puts U+FFFD for what is not UTF-8, which would make two ids one. */
class StrictReader extends BinaryReader {
  marked = false;

  override string(): string {
    try {
      return super.string(true);
    } catch (error) {
      // A string that runs past the end is a RangeError.
      if (!(error instanceof TypeError)) throw error;
      this.marked = true;
      return MARK;
    }
  }
}

/** Throws, naming the field, if a string in the message is not UTF-8. */
export function decodeStrictly(codec: { decode(reader: BinaryReader): unknown }, bytes: Uint8Array): unknown {
  const reader = new StrictReader(bytes);
  const message = codec.decode(reader);
  if (!reader.marked) return message;
  const [field = 'a string'] = Object.entries(message as object).find(([, value]) => holdsMark(value)) ?? [];
  throw new Error(`${field.replace(/[A-Z]/g, '_$&').toLowerCase()} is not UTF-8`);
}

function holdsMark(value: unknown): boolean {
  if (typeof value !== 'object' || value === null || value instanceof Uint8Array) return value === MARK;
  return Object.entries(value).some(([key, each]) => key === MARK || holdsMark(each));
}
