import { FileType, type LinkServiceDefinition, StatFileRequest } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { GIB } from '../../shared/units.js';
import { checkLifetime, checkPath, checkText, invalid } from '../checks.js';
import type { Core } from '../core.js';
import type { Links } from '../links/links.js';
import type { Audit } from './audit.js';
import { fileService, tooOldForDetails } from './file-service.js';
import type { Served } from './gate.js';

const USUAL_UPLOAD_BYTES = GIB;

export function linkService(core: Core, links: Links, audit: Audit): Served<LinkServiceDefinition> {
  const files = fileService(core);
  return {
    async createFileLink({ computerId, path, upload, lifetime, maxBytes }, signal, caller) {
      checkPath('path', path);
      // It goes into the URL as it is written, with three bytes for each that is not UTF-8.
      if (Buffer.byteLength(path) > LIMITS.pathBytes) throw invalid('path is too long for a link.');
      if (maxBytes > 0 && !upload) throw invalid('max_bytes is only for an upload.');
      if (/(?:^|\/)\.{0,2}$|^~$/.test(path)) throw notAFile(path);
      const lifetimeMs = checkLifetime(lifetime);
      const computer = await core.registry.usable(checkText('computer_id', computerId));
      if (!upload) {
        const request = StatFileRequest.fromPartial({ computerId, path, followLinks: true });
        const { file } = await files.statFile(request, signal, caller);
        if (file?.type !== FileType.FILE) throw notAFile(path);
        if (!file.version) throw tooOldForDetails();
      }
      const expireTime = links.expiry(lifetimeMs);
      const kind = upload ? 'upload' : 'download';
      const url = links.fileUrl(computer, kind, expireTime, {
        path,
        maxBytes: upload ? maxBytes || USUAL_UPLOAD_BYTES : 0,
      });
      await audit.link(caller, computer.row, { kind, port: 0, expireTime, path });
      return { url, expireTime };
    },
  };
}

function notAFile(path: string): CasuloError {
  return new CasuloError('NOT_A_FILE', `${quoted(path)} is a folder or a special file. A link is to one regular file.`);
}
