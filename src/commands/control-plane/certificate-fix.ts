/** Explains, for each Kubernetes distribution, how to add `hosts` to the API servers' certificates. */
export function certificateFix(hosts: readonly string[]): string {
  const list = `[${hosts.map((host) => JSON.stringify(host)).join(', ')}]`;
  return `Add to the certificate of every API server, beside the names that it has:

  kubeadm  In the ClusterConfiguration, and in its copy in the ConfigMap kubeadm-config:
             apiServer:
               certSANs: ${list}
           On each control-plane Node, move /etc/kubernetes/pki/apiserver.{crt,key} away,
           run "kubeadm init phase certs apiserver --config FILE" and restart kube-apiserver.
  k3s      In /etc/rancher/k3s/config.yaml on each server, then "systemctl restart k3s":
             tls-san: ${list}
  RKE2     In /etc/rancher/rke2/config.yaml on each server, then "systemctl restart rke2-server":
             tls-san: ${list}
  RKE      In cluster.yml, then "rke up":
             authentication:
               sans: ${list}
  Talos    In each control-plane machine's configuration, with "talosctl edit machineconfig":
             cluster:
               apiServer:
                 certSANs: ${list}`;
}
