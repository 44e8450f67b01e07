// The parser's own messages quote the file, which may hold secrets, so none of them is passed on.
import {
  type ErrorCode,
  isAlias,
  isNode,
  isPair,
  isScalar,
  LineCounter,
  type Node,
  parseAllDocuments,
  type ParsedNode,
  visit,
} from 'yaml';
import { SetupError } from '../shared/errors.js';

const QUOTE_IT = "Put quotes around a value that begins with a mark such as * ! & or @, or that holds ': '.";
const INDENT_IT = "Check the indentation, and put quotes around a value that holds ': '.";
const ADVICE: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: 'A backslash between double quotes begins an escape. Double it, or use single quotes.',
  BAD_INDENT: 'Check the indentation, and that each bracket is closed.',
  BLOCK_AS_IMPLICIT_KEY: INDENT_IT,
  DUPLICATE_KEY: 'A name is given twice.',
  MISSING_CHAR: 'A quote, a bracket, a comma, a colon or a space is missing.',
  MULTILINE_IMPLICIT_KEY: INDENT_IT,
  TAB_AS_INDENT: 'Indent with spaces, not tabs.',
};

/** What a paste brings along. The parser stumbles on these somewhere else, and for another reason. */
const PASTED: [RegExp, string][] = [
  [/^```/m, 'Remove the lines of backticks around it.'],
  [/^[ \t]*\/\//m, 'A comment begins with #, not //.'],
  [/(^ *|:)\u00a0/m, 'It has a no-break space where a plain one belongs.'],
];

export interface PlainDocument {
  contents: ParsedNode | null;
  /** As file:line. */
  placeOf: (node: Node) => string;
  valueOf: (node: Node) => unknown;
  /** It is unquoted text on several lines, which YAML joins with spaces. */
  isJoined: (node: unknown) => boolean;
}

/**
 * Every value is read as text, so `VERSION: 1.10` and `network: no` stay as typed. Throws at the first fault.
 * `isFreeText` picks the keys under which a value may begin with any mark.
 */
export function readDocuments(text: string, name: string, isFreeText: (key: string) => boolean): PlainDocument[] {
  // YAML allows a lone CR as a line's end, and the parser does not.
  const source = text.replace(/\r(?!\n)/g, '\n');
  const lineCounter = new LineCounter();
  const placeAt = (offset = 0): string => `${name}:${lineCounter.linePos(offset).line}`;
  const placeOf = (node: Node): string => placeAt(node.range?.[0]);
  const notPlain = (place: string, advice = QUOTE_IT): SetupError =>
    new SetupError(`${place}: This is not plain YAML or JSON. ${advice}`);
  const isJoined = (node: unknown): boolean =>
    isScalar(node) && node.type === 'PLAIN' && placeAt(node.range?.[0]) !== placeAt(node.range?.[1]);
  const options = { schema: 'failsafe', lineCounter, prettyErrors: false, logLevel: 'error' } as const;
  return parseAllDocuments(source, options).map((document) => {
    const [error] = [...document.errors, ...document.warnings];
    if (error) {
      const [pasted, advice = ADVICE[error.code]] = PASTED.find(([pattern]) => pattern.test(source)) ?? [];
      throw notPlain(placeAt(pasted ? source.search(pasted) : error.pos[0]), advice);
    }
    const anchors = new Map<string, Node>();
    // A tag, or an anchor that nothing uses, is the start of a value that would be dropped from it.
    const unused = new Set<Node>();
    visit(document, (_, node, above) => {
      if (isAlias(node)) {
        const anchored = anchors.get(node.source);
        if (!anchored) throw notPlain(placeOf(node));
        unused.delete(anchored);
      } else if (isNode(node) && node.anchor) anchors.set(node.anchor, node);
      if (!isScalar(node) || node.type !== 'PLAIN') return;
      if (node.tag === '!' || (node.tag && !node.value)) throw notPlain(placeOf(node));
      if (node.anchor && above.some((each) => isPair(each) && isFreeText(String(each.key)))) unused.add(node);
      if (/^[“‘].*[”’]$/.test(String(node.value)))
        throw new SetupError(`${placeOf(node)}: Curly quotes would be part of the value. Use straight ones.`);
    });
    for (const node of unused) throw notPlain(placeOf(node));
    return { contents: document.contents, placeOf, isJoined, valueOf: (node) => node.toJS(document) as unknown };
  });
}
