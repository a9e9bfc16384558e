# Adds nodeinit and the DaemonSets' images to an AMI that has systemd, cloud-init, containerd and kubelet.

packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
  }
}

variable "region" {
  type = string
}

variable "source_ami" {
  type        = string
  description = "The image that the nodes boot today."
}

variable "nodeinit" {
  type        = string
  description = "The binary, for the source's architecture."
}

variable "config" {
  type        = string
  description = "Becomes /etc/nodeinit/config.yaml. The images that it names are pulled: see nodeinit plan -o config."
}

variable "instance_type" {
  type    = string
  default = "m6i.large"
}

variable "ssh_username" {
  type    = string
  default = "ec2-user"
}

variable "instance_profile" {
  type        = string
  default     = null
  description = "Lets kubelet's credential provider pull from ECR during the build."
}

source "amazon-ebs" "node" {
  region               = var.region
  source_ami           = var.source_ami
  instance_type        = var.instance_type
  iam_instance_profile = var.instance_profile
  ami_name             = "nodeinit-${formatdate("YYYYMMDD-hhmmss", timestamp())}"

  ssh_username              = var.ssh_username
  ssh_clear_authorized_keys = true
}

build {
  sources = ["source.amazon-ebs.node"]

  provisioner "file" {
    source      = var.nodeinit
    destination = "/tmp/nodeinit"
  }

  provisioner "file" {
    source      = var.config
    destination = "/tmp/nodeinit.yaml"
  }

  provisioner "shell" {
    script          = "${path.root}/provision.sh"
    execute_command = "sudo sh '{{ .Path }}' /tmp/nodeinit /tmp/nodeinit.yaml"
  }
}
