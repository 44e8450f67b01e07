// The private protocol between coordinator and node agent, under one import.
export * from './generated/casulo/node/v1/node.js';
export * from './generated/casulo/node/v1/report.js';
export * from './generated/casulo/node/v1/uplink.js';
export * from './generated/casulo/node/v1/inside.js';
