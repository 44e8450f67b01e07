import 'reflect-metadata';
import { KeyObject } from 'node:crypto';
import * as x509 from '@peculiar/x509';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;

const newKeys = () => crypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);

/** A certificate authority. `pem` is its own certificate, and `certify` gives a server's `cert` and `key`. */
export async function newAuthority(title) {
  const [own, leaf] = await Promise.all([newKeys(), newKeys()]);
  const key = KeyObject.from(leaf.privateKey).export({ type: 'pkcs8', format: 'pem' });
  const sign = async (subject, { publicKey }, extensions) => {
    const certificate = await x509.X509CertificateGenerator.create({
      ...{ subject: `CN=${subject}`, publicKey, extensions },
      ...{ issuer: `CN=${title}`, signingKey: own.privateKey, signingAlgorithm: ALGORITHM },
      ...{ notBefore: new Date(Date.now() - DAY_MS), notAfter: new Date(Date.now() + DAY_MS) },
    });
    return `${certificate.toString('pem')}\n`;
  };
  const pem = await sign(title, own, [
    new x509.BasicConstraintsExtension(true, 0, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    await x509.SubjectKeyIdentifierExtension.create(own.publicKey),
  ]);
  const certify = async (name) => {
    const cert = await sign('Mock server', leaf, [
      new x509.SubjectAlternativeNameExtension([{ type: 'dns', value: name }]),
      await x509.AuthorityKeyIdentifierExtension.create(own.publicKey),
    ]);
    return { cert, key };
  };
  return { pem, certify };
}
