import type { CodeResult as Message, Table as TableMessage } from '../shared/api.js';

export interface CodeTable {
  columns: string[];
  /** How many of the first columns are its index. */
  indexColumns: number;
  /** The first rows, each with a value for each column. */
  rows: unknown[][];
  /** How many rows it has in all. */
  rowCount: number;
}

/** Something that the code displayed, or the value of its last expression, in each form that it has. */
export interface CodeResult {
  /** It is the value of the last expression. */
  isValue: boolean;
  /** As Python's prompt would print it. */
  text: string;
  /** The code chooses what this holds, so never put it in a page of yours as it is. */
  html?: string;
  png?: Buffer;
  /** For a pandas DataFrame or Series. */
  table?: CodeTable;
  /** Every form by its media type, such as "image/svg+xml". Text is in UTF-8. */
  data: Record<string, Buffer>;
}

export function codeResultOf(message: Message): CodeResult {
  const data = Object.fromEntries(Object.entries(message.data).map(([type, bytes]) => [type, Buffer.from(bytes)]));
  return {
    isValue: message.value,
    text: data['text/plain']?.toString() ?? '',
    html: data['text/html']?.toString(),
    png: data['image/png'],
    table: message.table && tableOf(message.table),
    data,
  };
}

/** The code itself can forge one. */
function tableOf({ rowsJson, ...shape }: TableMessage): CodeTable | undefined {
  try {
    const rows: unknown = JSON.parse(rowsJson);
    return Array.isArray(rows) && rows.every(Array.isArray) ? { ...shape, rows } : undefined;
  } catch {
    return undefined;
  }
}
