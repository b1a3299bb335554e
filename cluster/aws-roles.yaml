# The roles that aws.yaml names. docs/cluster.md has the command that creates them, once per account.
AWSTemplateFormatVersion: "2010-09-09"
Description: Instance profiles for the head and the workers of a marl-traffic cluster
Parameters:
  Bucket:
    Type: String
    Description: The name of the S3 bucket that sweeps use as --storage

Resources:
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: marl-traffic-worker
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: marl-traffic-worker
      Roles: [{Ref: WorkerRole}]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: marl-traffic-head
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: marl-traffic-head
      Roles: [{Ref: HeadRole}]

  StoragePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [{Ref: HeadRole}, {Ref: WorkerRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:GetBucketLocation", "s3:ListBucket"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}"}
          - Effect: Allow
            Action: ["s3:AbortMultipartUpload", "s3:DeleteObject", "s3:GetObject", "s3:PutObject"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}/*"}

  AutoscalerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [{Ref: HeadRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - ec2:CreateTags
              - ec2:Describe*
              - ec2:RunInstances
              - ec2:StartInstances
              - ec2:StopInstances
              - ec2:TerminateInstances
            Resource: "*"
          # RunInstances needs the next three: for the workers' instance profile, for a `resolve:ssm:` image, and for
          # the account's first spot instance.
          - Effect: Allow
            Action: iam:PassRole
            Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
          - Effect: Allow
            Action: ssm:GetParameters
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:ssm:*:*:parameter/aws/service/*"}
          - Effect: Allow
            Action: iam:CreateServiceLinkedRole
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:iam::*:role/aws-service-role/spot.amazonaws.com/*"}
