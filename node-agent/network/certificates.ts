// The certificate under which the proxy opens TLS for a credential's host.
import 'reflect-metadata';
import { createPrivateKey, randomBytes } from 'node:crypto';
import { AsnConvert } from '@peculiar/asn1-schema';
import {
  GeneralName,
  GeneralSubtree,
  GeneralSubtrees,
  id_ce_nameConstraints,
  NameConstraints,
} from '@peculiar/asn1-x509';
import * as x509 from '@peculiar/x509';
import type { HostPattern } from '../../shared/hosts.js';
import { certificateNameOf } from './policy.js';
import type { HostCertificate } from './proxy-protocol.js';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;
/** It serves for one boot, however long that is. */
const LIFETIME_MS = 10 * 365 * DAY_MS;

/**
 * Each host gets an authority of its own, which is limited to that name. So one more host changes nothing for the
 * programs that have already read the others.
 */
export async function certify(host: HostPattern): Promise<HostCertificate> {
  const [own, leaf] = await Promise.all([newKeys(false), newKeys(true)]);
  const issuer = `CN=Casulo credentials ${randomBytes(8).toString('hex')}`;
  const signing = {
    ...{ issuer, signingKey: own.privateKey, signingAlgorithm: ALGORITHM },
    ...{ notBefore: new Date(Date.now() - DAY_MS), notAfter: new Date(Date.now() + LIFETIME_MS) },
  };
  const authority = await x509.X509CertificateGenerator.create({
    ...{ ...signing, subject: issuer, publicKey: own.publicKey },
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      await x509.SubjectKeyIdentifierExtension.create(own.publicKey),
      limitedTo(host.name),
    ],
  });
  const cert = await x509.X509CertificateGenerator.create({
    ...{ ...signing, subject: 'CN=Casulo proxy', publicKey: leaf.publicKey },
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension([{ type: 'dns', value: certificateNameOf(host) }]),
      // Python requires this from version 3.13.
      await x509.AuthorityKeyIdentifierExtension.create(own.publicKey),
    ],
  });
  const der = Buffer.from(await crypto.subtle.exportKey('pkcs8', leaf.privateKey));
  const key = createPrivateKey({ key: der, format: 'der', type: 'pkcs8' }).export({ type: 'pkcs8', format: 'pem' });
  return { authority: authority.toString('pem'), cert: cert.toString('pem'), key: key.toString() };
}

function newKeys(extractable: boolean): Promise<CryptoKeyPair> {
  return crypto.subtle.generateKey(ALGORITHM, extractable, ['sign', 'verify']);
}

/** Addresses are excluded by name, since a kind of name that is not mentioned has no limit. */
function limitedTo(name: string): x509.Extension {
  const subtrees = (...bases: Partial<GeneralName>[]): GeneralSubtrees =>
    new GeneralSubtrees(bases.map((base) => new GeneralSubtree({ base: new GeneralName(base) })));
  const constraints = new NameConstraints({
    permittedSubtrees: subtrees({ dNSName: name }),
    excludedSubtrees: subtrees({ iPAddress: '0.0.0.0/0' }, { iPAddress: '::/0' }),
  });
  return new x509.Extension(id_ce_nameConstraints, true, AsnConvert.serialize(constraints));
}
