import { createFileRegistry, type FileRegistry, fromBinary } from '@bufbuild/protobuf';
import { FileDescriptorSetSchema } from '@bufbuild/protobuf/wkt';
import { API_DESCRIPTORS } from './generated/api-descriptors.js';

/** The public contract's services and messages, field by field. */
export const contract: FileRegistry = createFileRegistry(
  fromBinary(FileDescriptorSetSchema, Buffer.from(API_DESCRIPTORS, 'base64')),
);
