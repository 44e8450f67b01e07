// Opens sockets in the network namespace that it runs in, and hands each to its parent, which serves them.
import { createSocket } from 'node:dgram';
import { createServer } from 'node:net';

process.on('message', ({ protocol, address, port }) => {
  const socket = protocol === 'udp' ? createSocket('udp4').bind(port, address) : createServer().listen(port, address);
  socket.on('listening', () => process.send({}, socket, () => socket.close()));
  socket.on('error', ({ message }) => process.send({ error: message }));
});
