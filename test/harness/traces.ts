// Where a name or a secret could be left behind.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from 'nats';
import { EVENT_STREAM } from '../../shared/events.js';
import { collect } from './wait.js';

/** A daemon's database, with its write-ahead log. */
export function sqliteFilesOf(dataDir) {
  const names = readdirSync(dataDir).filter((name) => /\.db(-wal|-journal)?$/.test(name));
  if (names.length === 0) throw new Error(`there is no database in ${dataDir}`);
  return names.map((name) => join(dataDir, name));
}

/** Each of the texts that one of the files holds, as "text in file". */
export function tracesIn(files, texts) {
  return files.flatMap((file) => {
    const bytes = readFileSync(file);
    return texts.filter((text) => bytes.includes(text)).map((text) => `${text} in ${file}`);
  });
}

/** The subject and body of every message that the stream has now. */
export async function storedMessages({ natsUrl }) {
  const nats = await connect({ servers: natsUrl });
  try {
    const { streams } = await nats.jetstreamManager();
    const { first_seq: first, last_seq: last } = (await streams.info(EVENT_STREAM)).state;
    const messages = [];
    for (let seq = first; seq <= last; seq++) {
      const message = await streams.getMessage(EVENT_STREAM, { seq }).catch((error) => {
        if (error.code !== '404') throw error;
      });
      if (message) messages.push({ subject: message.subject, body: message.string() });
    }
    return messages;
  } finally {
    await nats.close();
  }
}

/** The events that this client can be sent, of those that are stored now. */
export async function storedEvents({ api }, request) {
  const from = request?.cursor ? {} : { sinceTime: new Date(0) };
  const responses = await collect(api.events.watchEvents({ ...from, untilNow: true, ...request }));
  return responses.flatMap(({ event, cursor }) => (event ? { ...event, cursor } : []));
}
