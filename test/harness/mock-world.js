// Answers HTTP on port 8080 and DNS on port 53, on every address of its namespace, and prints where each caller came to.
import { createSocket } from 'node:dgram';
import { createServer } from 'node:http';

const [resolver, answer] = process.argv.slice(2);
const web = createServer((_, response) => response.end('reached'));
web.on('connection', (socket) => console.log(`connection to ${socket.localAddress}`));
web.listen(8080, '0.0.0.0', () => console.log('listening'));

if (resolver) {
  const dns = createSocket('udp4').bind(53, resolver);
  dns.on('message', (query, { port, address }) => {
    const question = query.subarray(12, query.indexOf(0, 12) + 5);
    const wantsAddress = question.at(-3) === 1;
    const header = [query[0], query[1], 0x81, 0x80, 0, 1, 0, Number(wantsAddress), 0, 0, 0, 0];
    const record = wantsAddress ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4, ...answer.split('.').map(Number)] : [];
    dns.send(Buffer.from([...header, ...question, ...record]), port, address);
  });
}
