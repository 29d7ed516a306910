import {
  createManagedCertificate,
  deleteCertificate,
  retryCertificate,
  updateCertificate,
  uploadCertificate,
} from '../../api/hetzner-writes.ts';
import { quote } from '../../text.ts';
import { always, type StepDefinitions } from './definition.ts';
import { namingChanges } from './field-changes.ts';

export const CERTIFICATE_STEPS: StepDefinitions<
  'create-certificate' | 'upload-certificate' | 'update-certificate' | 'retry-certificate' | 'delete-certificate'
> = {
  'create-certificate': {
    resource: 'certificate',
    describe: ({ certificate }) => `request the managed certificate ${quote(certificate.name, 128)}`,
    requests: ({ certificate }) => [createManagedCertificate(certificate)],
  },
  'upload-certificate': {
    resource: 'certificate',
    describe: ({ secret }) => `upload the certificate in the Secret ${quote(secret, 253)}`,
    requests: ({ certificate }) => [uploadCertificate(certificate)],
    mayWait: always,
    locks: ({ certificate }) => [certificate.name],
  },
  'update-certificate': {
    resource: 'certificate',
    describe: ({ after }) => `update the name and labels of the certificate ${quote(after.name, 128)}`,
    requests: ({ id, after }) => [updateCertificate(id, after)],
    changes: namingChanges,
  },
  'retry-certificate': {
    resource: 'certificate',
    describe: ({ name }) => `retry issuing the certificate ${quote(name, 128)}`,
    requests: ({ id }) => [retryCertificate(id)],
  },
  'delete-certificate': {
    resource: 'certificate',
    describe: ({ name }) => `delete the certificate ${quote(name, 128)}`,
    requests: ({ id }) => [deleteCertificate(id)],
  },
};
