import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;

/** Prints the user that Apache Kafka would take each certificate file for. */
final class Principals {
  public static void main(String[] files) throws CertificateException, IOException {
    var out = new PrintStream(System.out, true, UTF_8);
    for (var file : files) {
      try (var pem = Files.newInputStream(Path.of(file))) {
        var certificate = CertificateFactory.getInstance("X.509").generateCertificate(pem);
        out.println(((X509Certificate) certificate).getSubjectX500Principal().getName());
      }
    }
  }
}
