# A node that is ready to be probed over SSH. It holds nothing of fleet: the agent travels with each run.
# This file has not been built; docs/nodes.md says how to use it.
FROM python:3.12-slim-bookworm

# Only for CuPy, which fingerprints do not need. 12.9 compiles for Pascal to Blackwell, sm_103 included.
ARG CUDA=12.9

RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-server \
    && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
    && pip install --no-cache-dir "cupy-cuda${CUDA%.*}x>=14,<15" "cuda-toolkit[nvrtc,cudart]==${CUDA}.*" \
    && install -d -m 755 /run/sshd \
    && install -d -m 700 /root/.ssh

# Has the NVIDIA container runtime mount the CUDA driver and NVML.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 22

# Host keys are made at the first start, so containers never share them and a restart keeps them.
CMD ["sh", "-ec", "echo \"${PUBLIC_KEY:?set PUBLIC_KEY to your SSH public key}\" > /root/.ssh/authorized_keys; ssh-keygen -A; exec /usr/sbin/sshd -D -e -o PasswordAuthentication=no"]
